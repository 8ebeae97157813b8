/* The types that all models compiled by Tenfold share. The functions are in model.h. */
#ifndef TENFOLD_H_1
#define TENFOLD_H_1

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TENFOLD_MAX_RANK 16

typedef enum {
    TENFOLD_OK = 0,
    TENFOLD_BAD_ARGUMENT = 1,    /* A null or misaligned pointer, or a struct without its size. */
    TENFOLD_BAD_WEIGHTS = 2,     /* The weights are damaged, or belong to another model. */
    TENFOLD_BAD_SHAPE = 3,       /* The inputs' shapes do not suit the model. */
    TENFOLD_BAD_VALUE = 4,       /* Their values do not: an index is out of range, say. */
    TENFOLD_SHORT_MEMORY = 5,    /* The workspace or an output is too small. */
    TENFOLD_UNSUPPORTED_CPU = 6, /* This processor lacks instructions that the code uses. */
    TENFOLD_LIBRARY_FAILED = 7,  /* A library that a back end calls has reported a failure. */
    TENFOLD_CANCELLED = 8,       /* What options.cancel points to was not 0. */
    TENFOLD_UNSUPPORTED_DEVICE = 9, /* There is no GPU or driver that runs the code. */
    TENFOLD_DEVICE_FAILED = 10      /* The GPU has too little memory, or has reported a failure. */
} tenfold_status;

/* Elements in row-major order, aligned to their own size. An output overlaps nothing else. */
typedef struct {
    void *data;
    size_t capacity; /* The bytes at `data`. */
    size_t size;     /* For an output, calls write the bytes that it needs, */
    int64_t rank;    /* its rank and its shape. What is not known yet is 0 bytes and -1. */
    int64_t shape[TENFOLD_MAX_RANK];
} tenfold_tensor;

/* A pool calls task(context, index, worker) for each index below count, and returns when all are
   done. `worker` is below options.threads, and no two tasks have the same one at one time. */
typedef void tenfold_task(void *context, int64_t index, int worker);
typedef void tenfold_parallel(void *pool, tenfold_task *task, void *context, int64_t count);

/* What the libraries of a model's back ends have set up, kept from one run to the next. Start with
   zeros, use it for one run at a time, and end with the model's function `release`. */
typedef struct {
    void *state;
    void (*release)(void *state);
} tenfold_handles;

/* Set `size` to sizeof(tenfold_options), and zero whatever you do not use. It grows at its end. */
typedef struct {
    size_t size;
    void *workspace; /* Scratch memory for one run at a time; fastest if aligned to 64 bytes. */
    size_t workspace_size;
    int threads; /* The workers of the pool. Without `parallel` the caller's thread does it all. */
    tenfold_parallel *parallel;
    void *pool;
    /* Told the number of each kernel call in model.json before it starts, and -1 at the end. */
    void (*observe)(void *observer, int call);
    void *observer;
    /* Decides what random ops without a seed of their own draw. Change it to draw anew. */
    uint64_t seed;
    /* Without these, a model that calls libraries sets them up and tears them down in each run. */
    tenfold_handles *handles;
    /* Another thread or a signal handler ends the run by setting this to 1 until it has returned. */
    const volatile int *cancel;
    /* For `observe`: gets the latest value of each symbol that model.json lists as `bound`. */
    int64_t *bound;
    /* If the model has two cases and these inputs need the other: gets the number of that choice. */
    int *choice;
    /* For a GPU: the CUstream or cudaStream_t that gets the work. NULL is the default stream. */
    void *stream;
} tenfold_options;

/* What a call has to say. Calls accept NULL in its place. */
typedef struct {
    size_t workspace_size; /* The bytes of workspace that these inputs and threads need. */
    int exact;             /* 0 if sizes depend on data, so that a run may ask for more. */
    char message[1000];    /* Why the call failed, in UTF-8. */
} tenfold_report;

typedef struct {
    const char *name;
    const char *type;  /* As NumPy names it: "float32". */
    const char *shape; /* "[batch, 3, 224, 224]" */
    size_t element_size;
    int64_t rank;
} tenfold_port;

typedef struct {
    const char *target;
    size_t input_count, output_count;
    const tenfold_port *inputs, *outputs;
    uint64_t weights_size;
    const char *fingerprint; /* Of the code. The weights carry it too. */
} tenfold_info;

/* A model whose weights and processor were checked. It owns nothing, and never changes. */
typedef struct {
    const tenfold_info *info;
    const void *weights;
} tenfold_model;

#ifdef __cplusplus
}
#endif
#endif
