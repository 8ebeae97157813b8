/* What the generated code stands on. Nothing here is for a model's users. */
#ifndef TF_RUNTIME_H
#define TF_RUNTIME_H

#include "tenfold.h"

#define TF_NAME(symbol) ${name}_##symbol

#ifndef TF_EMBEDDED
#define TF_EMBEDDED ${embedded}
#endif

/* Whether the kernels run on a device with memory of its own. */
#define TF_DEVICE ${device}

#if defined(__GNUC__) && !defined(_WIN32)
#define TF_INTERNAL __attribute__((visibility("hidden"), noinline))
#else
#define TF_INTERNAL
#endif

#ifdef __STDC_NO_ATOMICS__
#define TF_ATOMIC volatile
#else
#define TF_ATOMIC _Atomic
#endif

/* The state of one call. */
typedef struct {
    tenfold_options options;
    tenfold_report *report;
    const tenfold_tensor *inputs;
    tenfold_tensor *outputs;
    const tenfold_info *info;
    char *weights;
    tenfold_status status;
    /* Sizes are worked out, but no kernel runs: this is a query, or memory is short. */
    int dry;
    /* Why a check in a kernel failed. */
    const char *TF_ATOMIC fault;
    /* The workspace holds buffers with a planned place at its start, and variables at its end. */
    size_t planned_bytes, variable_bytes;
    /* Where tensors without elements point. */
    int64_t nothing;
} tf_run;

typedef struct {
    char *data;
    size_t capacity;
} tf_variable;

enum { TF_AVX2 = 1, TF_AVX_VNNI = 2, TF_AVX512 = 4, TF_AVX512_VNNI = 8, TF_DOTPROD = 16 };

typedef struct tf_program {
    tenfold_info info;
    void (*entry)(tf_run *run);
    int (*is_supported)(void);
    /* The same model for the next target, if this one does not suit. */
    const struct tf_program *fallback;
    const struct tf_device_code *device;
} tf_program;

/* What the C of a back end sees. It may write the first three. */
typedef struct {
    void *state;       /* NULL until this call's setup stores something. */
    void *library;     /* What the back end's own setup has stored. */
    char message[256]; /* Why it failed. */
    int threads;
    const char *weights;
    const int64_t *sizes;
} tenfold_call;

/* The code of a call of a library, or that which starts and ends the library itself. */
typedef struct tf_extern {
    const char *failure;
    size_t size_count;
    const struct tf_extern *library;
    int (*setup)(tenfold_call *call);
    int (*run)(tenfold_call *call, void *const *tensors);
    void (*teardown)(tenfold_call *call);
} tf_extern;

#define tf_this_program TF_NAME(tf_program)
#define tf_embedded_weights TF_NAME(tf_embedded_weights)
#define tf_cpu_has TF_NAME(tf_cpu_has)
#define tf_fail TF_NAME(tf_fail)
#define tf_size TF_NAME(tf_size)
#define tf_symbol TF_NAME(tf_symbol)
#define tf_input TF_NAME(tf_input)
#define tf_output TF_NAME(tf_output)
#define tf_start_from TF_NAME(tf_start_from)
#define tf_workspace TF_NAME(tf_workspace)
#define tf_reserve TF_NAME(tf_reserve)
#define tf_call TF_NAME(tf_call)
#define tf_fault TF_NAME(tf_fault)
#define tf_faulted TF_NAME(tf_faulted)
#define tf_parallel TF_NAME(tf_parallel)
#define tf_call_extern TF_NAME(tf_call_extern)

extern const tf_program tf_this_program;

#define tf_goes_on(run) (!*(run)->options.cancel)

TF_INTERNAL int tf_cpu_has(unsigned features);
/* Ends the work. Only the first failure is reported. */
TF_INTERNAL void tf_fail(tf_run *run, tenfold_status status, const char *format, ...);
/* A size that was computed twice: exactly but for wrapping, and roughly but without wrapping. */
TF_INTERNAL int64_t tf_size(tf_run *run, uint64_t wrapped, double rough);
/* The value, if a symbol may have it. */
TF_INTERNAL int64_t tf_symbol(tf_run *run, int64_t value);
TF_INTERNAL char *tf_input(tf_run *run, int number);
TF_INTERNAL char *tf_output(tf_run *run, int number, const int64_t *shape);
/* Gives an output the contents of an input, unless they are the same memory. */
TF_INTERNAL void tf_start_from(tf_run *run, int output, int input);
TF_INTERNAL char *tf_workspace(tf_run *run, int64_t size);
/* The variable's memory, which moves if it has fewer than `size` bytes. */
TF_INTERNAL char *tf_reserve(tf_run *run, tf_variable *variable, int64_t size);
/* Whether to make this call. */
TF_INTERNAL int tf_call(tf_run *run, int number);
/* From any thread: a check has failed. */
TF_INTERNAL void tf_fault(tf_run *run, const char *reason);
/* Whether one has, in which case the run fails. */
TF_INTERNAL int tf_faulted(tf_run *run, const char *place);
TF_INTERNAL void tf_parallel(tf_run *run, tenfold_task *task, void *context, int64_t count);
/* In externs.c, which only models that call libraries have. */
TF_INTERNAL void tf_call_extern(
    tf_run *run, const tf_extern *code, const int64_t *sizes, void *const *tensors);
void TF_NAME(release)(tenfold_handles *handles);

#if TF_DEVICE
#define tf_device_is_between TF_NAME(tf_device_is_between)
#define tf_open_device TF_NAME(tf_open_device)
#define tf_execute TF_NAME(tf_execute)
#define tf_launch TF_NAME(tf_launch)
#define tf_copy TF_NAME(tf_copy)
#define tf_write TF_NAME(tf_write)
#define tf_wait TF_NAME(tf_wait)
#define tf_read TF_NAME(tf_read)
#define tf_checked TF_NAME(tf_checked)
#define tf_seed TF_NAME(tf_seed)
#define tf_arrivals TF_NAME(tf_arrivals)
#define tf_device_reserve TF_NAME(tf_device_reserve)
#define tf_device_free TF_NAME(tf_device_free)
#define tf_device_move TF_NAME(tf_device_move)

/* The device's own files define these. */

/* Whether the current device is of one of these generations. */
TF_INTERNAL int tf_device_is_between(int oldest, int newest);
/* Loads the code and the weights. Returns what the model holds in the place of its weights. */
TF_INTERNAL const void *tf_open_device(tf_run *run, const tf_program *program, const void *weights);
/* Runs the entry, with all tensors on the device. */
TF_INTERNAL void tf_execute(tf_run *run, const tf_program *program);
TF_INTERNAL void tf_launch(tf_run *run, int kernel, int64_t blocks, const uint64_t *arguments);
/* Copies after the launches so far. The source must last until the next tf_wait. */
TF_INTERNAL void tf_copy(tf_run *run, void *to, const void *from, size_t bytes);
/* The same for a scalar of the host's, which is read at once. */
TF_INTERNAL void tf_write(tf_run *run, void *to, const void *from, size_t bytes);
/* Waits for all work so far, and fails the run if a check has failed in it. */
TF_INTERNAL void tf_wait(tf_run *run);
/* Copies to the host, and waits. It gives zeros if the run has failed. */
TF_INTERNAL void tf_read(tf_run *run, void *to, const void *from, size_t bytes);
/* As tf_faulted, but a check that fails on the device is reported by a later tf_wait. */
TF_INTERNAL int tf_checked(tf_run *run, const char *place);
TF_INTERNAL char *tf_seed(tf_run *run);
/* The device's counters for loop.arrive. */
TF_INTERNAL uint64_t tf_arrivals(tf_run *run);
/* The memory of a stream, on the current device. Moving from NULL fills with zeros. */
TF_INTERNAL tenfold_status tf_device_reserve(void **memory, size_t bytes, tenfold_report *report);
TF_INTERNAL void tf_device_free(void *memory);
TF_INTERNAL tenfold_status tf_device_move(
    const void *memory, void *to, const void *from, size_t bytes, tenfold_report *report);
#else
#define tf_execute(run, program) (program)->entry(run)
#define tf_copy(run, to, from, bytes) memcpy(to, from, bytes)
#define tf_wait(run) ((void)0)
#endif

#endif
