/* What the generated code stands on. Nothing here is for a model's users. */
#ifndef TF_RUNTIME_H
#define TF_RUNTIME_H

#include "tenfold.h"

#define TF_NAME(symbol) model_##symbol

#ifndef TF_EMBEDDED
#define TF_EMBEDDED 0
#endif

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
    /* Where tensors without elements point. */
    int64_t nothing;
} tf_run;

enum { TF_AVX2 = 1, TF_AVX_VNNI = 2, TF_AVX512 = 4, TF_AVX512_VNNI = 8, TF_DOTPROD = 16 };

typedef struct {
    tenfold_info info;
    unsigned features;
    void (*entry)(tf_run *run);
} tf_program;

#define tf_this_program TF_NAME(tf_program)
#define tf_embedded_weights TF_NAME(tf_embedded_weights)
#define tf_fail TF_NAME(tf_fail)
#define tf_size TF_NAME(tf_size)
#define tf_symbol TF_NAME(tf_symbol)
#define tf_input TF_NAME(tf_input)
#define tf_output TF_NAME(tf_output)
#define tf_workspace TF_NAME(tf_workspace)
#define tf_call TF_NAME(tf_call)
#define tf_fault TF_NAME(tf_fault)
#define tf_faulted TF_NAME(tf_faulted)
#define tf_parallel TF_NAME(tf_parallel)

extern const tf_program tf_this_program;

/* Ends the work. Only the first failure is reported. */
TF_INTERNAL void tf_fail(tf_run *run, tenfold_status status, const char *format, ...);
/* A size that was computed twice: exactly but for wrapping, and roughly but without wrapping. */
TF_INTERNAL int64_t tf_size(tf_run *run, uint64_t wrapped, double rough);
/* The value, if a symbol may have it. */
TF_INTERNAL int64_t tf_symbol(tf_run *run, int64_t value);
TF_INTERNAL char *tf_input(tf_run *run, int number);
TF_INTERNAL char *tf_output(tf_run *run, int number, const int64_t *shape);
TF_INTERNAL char *tf_workspace(tf_run *run, int64_t size);
/* Whether to make this call. */
TF_INTERNAL int tf_call(tf_run *run, int number);
/* From any thread: a check has failed. */
TF_INTERNAL void tf_fault(tf_run *run, const char *reason);
/* Whether one has, in which case the run fails. */
TF_INTERNAL int tf_faulted(tf_run *run, const char *place);
TF_INTERNAL void tf_parallel(tf_run *run, tenfold_task *task, void *context, int64_t count);

#endif
