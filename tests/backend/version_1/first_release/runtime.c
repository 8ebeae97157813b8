/* The functions of model.h, but for the pool: they check a call, and run the model's entry. */
#include "runtime.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define LARGEST_SYMBOL ((int64_t)1 << 48)
#define LARGEST_SIZE 4e18

/* The processor */

#if defined(__GNUC__) && defined(__x86_64__)
#include <cpuid.h>

static int has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

static unsigned cpu_features(void) {
    const unsigned fma = 1u << 12, osxsave = 1u << 27, avx = 1u << 28, f16c = 1u << 29;
    const unsigned avx2 = 1u << 5, bmi2 = 1u << 8, avx512_f_dq_bw_vl = 0xc0030000u;
    unsigned a, b, c, d, saved, features = TF_AVX2;
    if (!__get_cpuid(1, &a, &b, &c, &d) || !has_all(c, fma | osxsave | avx | f16c)) return 0;
    /* The system must also save the wide registers. */
    __asm__ volatile("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
    if (!has_all(saved, 0x06) || !__get_cpuid_count(7, 0, &a, &b, &c, &d)) return 0;
    if (!has_all(b, avx2 | bmi2)) return 0;
    if (has_all(saved, 0xe6) && has_all(b, avx512_f_dq_bw_vl)) features |= TF_AVX512;
    if (c & 1u << 11) features |= TF_AVX512_VNNI;
    if (a >= 1 && __get_cpuid_count(7, 1, &a, &b, &c, &d) && a & 1u << 4) features |= TF_AVX_VNNI;
    return features;
}
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>

static unsigned cpu_features(void) { return getauxval(AT_HWCAP) & 1ul << 20 ? TF_DOTPROD : 0; }
#elif defined(__ARM_FEATURE_DOTPROD)
static unsigned cpu_features(void) { return TF_DOTPROD; }
#else
static unsigned cpu_features(void) { return 0; }
#endif

/* What the entry calls */

void tf_fail(tf_run *run, tenfold_status status, const char *format, ...) {
    va_list values;
    if (run->status != TENFOLD_OK) return;
    run->status = status;
    run->dry = 1;
    va_start(values, format);
    vsnprintf(run->report->message, sizeof run->report->message, format, values);
    va_end(values);
}

static int64_t too_large(tf_run *run) {
    tf_fail(run, TENFOLD_BAD_SHAPE, "these inputs lead to a size that is too large to address");
    return 0;
}

int64_t tf_size(tf_run *run, uint64_t wrapped, double rough) {
    if (!(rough > -LARGEST_SIZE && rough < LARGEST_SIZE)) return too_large(run);
    return wrapped <= INT64_MAX ? (int64_t)wrapped : -(int64_t)~wrapped - 1;
}

int64_t tf_symbol(tf_run *run, int64_t value) {
    return value >= 0 && value <= LARGEST_SYMBOL ? value : too_large(run);
}

static size_t addressable(tf_run *run, int64_t size) {
    return (size_t)(size >= 0 && size <= PTRDIFF_MAX ? size : too_large(run));
}

static size_t bytes_of(tf_run *run, const tenfold_port *port, const int64_t *shape) {
    uint64_t wrapped = port->element_size;
    double rough = (double)wrapped;
    for (int64_t axis = 0; axis < port->rank; axis++) {
        wrapped *= (uint64_t)tf_symbol(run, shape[axis]);
        rough *= (double)shape[axis];
    }
    return addressable(run, tf_size(run, wrapped, rough));
}

/* The caller's memory. If there is too little, the run goes on only to find the other sizes. */
static char *memory(tf_run *run, void *data, size_t capacity, size_t size) {
    if (size > (data ? capacity : 0)) run->dry = 1;
    return data ? (char *)data : (char *)&run->nothing;
}

char *tf_input(tf_run *run, int number) { return memory(run, run->inputs[number].data, 0, 0); }

char *tf_output(tf_run *run, int number, const int64_t *shape) {
    tenfold_tensor *output = &run->outputs[number];
    for (int64_t axis = 0; axis < output->rank; axis++) output->shape[axis] = shape[axis];
    output->size = bytes_of(run, &run->info->outputs[number], shape);
    return memory(run, output->data, output->capacity, output->size);
}

char *tf_workspace(tf_run *run, int64_t size) {
    const size_t bytes = addressable(run, size);
    if (bytes > run->report->workspace_size) run->report->workspace_size = bytes;
    return memory(run, run->options.workspace, run->options.workspace_size, bytes);
}

int tf_call(tf_run *run, int number) {
    if (!run->dry && run->options.observe) run->options.observe(run->options.observer, number);
    return !run->dry;
}

void tf_fault(tf_run *run, const char *reason) { run->fault = reason; }

int tf_faulted(tf_run *run, const char *place) {
    const char *reason = run->fault;
    if (reason) tf_fail(run, TENFOLD_BAD_VALUE, "%s%s", place, reason);
    return reason != NULL;
}

typedef struct {
    tenfold_task *task;
    void *context;
    int threads;
    TF_ATOMIC int strayed;
} job;

/* The workspace has scratch memory for options.threads workers, and for no more. */
static void checked_task(void *context, int64_t index, int worker) {
    job *j = context;
    if (worker < 0 || worker >= j->threads)
        j->strayed = 1;
    else
        j->task(j->context, index, worker);
}

void tf_parallel(tf_run *run, tenfold_task *task, void *context, int64_t count) {
    if (run->dry) return;
    if (count < 2 || run->options.threads < 2) {
        for (int64_t index = 0; index < count; index++) task(context, index, 0);
        return;
    }
    job j = {task, context, run->options.threads, 0};
    run->options.parallel(run->options.pool, checked_task, &j, count);
    if (j.strayed)
        tf_fail(run, TENFOLD_BAD_ARGUMENT, "the pool has more workers than options.threads");
}

/* The interface */

const tenfold_info *TF_NAME(info)(void) { return &tf_this_program.info; }

static void begin(tf_run *run, tenfold_report *report) {
    run->info = &tf_this_program.info;
    run->report = report;
    report->workspace_size = 0;
    report->exact = 1;
    report->message[0] = '\0';
}

static void check_weights(tf_run *run, const void *weights, size_t size) {
    struct {
        char magic[8];
        uint64_t version, size;
        char fingerprint[32], unused[8];
    } header;
    const tenfold_status bad = TENFOLD_BAD_WEIGHTS;
    if (!weights || size < sizeof header || memcmp(weights, "TFWEIGHT", 8) != 0) {
        tf_fail(run, bad, "these are not the weights of a Tenfold model");
        return;
    }
    memcpy(&header, weights, sizeof header);
    if (header.version != 1)
        tf_fail(run, bad, "the weights are not in version 1 of the format, in this byte order");
    if (memcmp(header.fingerprint, run->info->fingerprint, sizeof header.fingerprint) != 0)
        tf_fail(run, bad, "the weights belong to other code: compile and copy both together");
    if (header.size != run->info->weights_size || size < header.size)
        tf_fail(run, bad, "the weights are truncated or damaged: there are %llu of %llu bytes",
                (unsigned long long)size, (unsigned long long)run->info->weights_size);
    if ((uintptr_t)weights % 8)
        tf_fail(run, TENFOLD_BAD_ARGUMENT, "the weights must be aligned to 8 bytes");
}

tenfold_status TF_NAME(open)(
    tenfold_model *model, const void *weights, size_t size, tenfold_report *report) {
    tenfold_report unwanted;
    tf_run run = {.status = TENFOLD_OK};
    begin(&run, report ? report : &unwanted);
#if TF_EMBEDDED
    extern const uint64_t tf_embedded_weights[];
    if (!weights) {
        weights = tf_embedded_weights;
        size = (size_t)run.info->weights_size;
    }
#endif
    if (!model) tf_fail(&run, TENFOLD_BAD_ARGUMENT, "`model` is NULL");
    if (tf_this_program.features & ~cpu_features())
        tf_fail(&run, TENFOLD_UNSUPPORTED_CPU,
                "this processor lacks instructions of the target %s", run.info->target);
    check_weights(&run, weights, size);
    if (model) *model = (tenfold_model){run.status == TENFOLD_OK ? run.info : NULL, weights};
    return run.status;
}

static void read_options(tf_run *run, const tenfold_options *options) {
    if (!options || options->size < sizeof *options) {
        tf_fail(run, TENFOLD_BAD_ARGUMENT, "options.size must be sizeof(tenfold_options)");
        return;
    }
    run->options = *options;
    if (!options->parallel || options->threads < 1) run->options.threads = 1;
    if (!run->dry && (uintptr_t)options->workspace % 8)
        tf_fail(run, TENFOLD_BAD_ARGUMENT, "the workspace must be aligned to 8 bytes");
}

static void check_input(tf_run *run, const tenfold_port *port, const tenfold_tensor *input) {
    int fits = input->rank == port->rank;
    for (int64_t axis = 0; fits && axis < port->rank; axis++) fits = input->shape[axis] >= 0;
    if (!fits) {
        tf_fail(run, TENFOLD_BAD_SHAPE, "input '%s' must have the shape %s", port->name,
                port->shape);
        return;
    }
    const size_t size = bytes_of(run, port, input->shape);
    if (run->dry) return;
    if (size > (input->data ? input->capacity : 0))
        tf_fail(run, TENFOLD_BAD_ARGUMENT, "input '%s' must have %llu bytes for its shape",
                port->name, (unsigned long long)size);
    if (size && (uintptr_t)input->data % port->element_size)
        tf_fail(run, TENFOLD_BAD_ARGUMENT, "input '%s' is misaligned", port->name);
}

static void prepare_output(tf_run *run, const tenfold_port *port, tenfold_tensor *output) {
    output->size = 0;
    output->rank = port->rank;
    for (int64_t axis = 0; axis < port->rank; axis++) output->shape[axis] = -1;
    if (!run->dry && (uintptr_t)output->data % port->element_size)
        tf_fail(run, TENFOLD_BAD_ARGUMENT, "output '%s' is misaligned", port->name);
}

static void report_shortage(tf_run *run) {
    for (size_t i = 0; i < run->info->output_count; i++)
        if (run->outputs[i].size > (run->outputs[i].data ? run->outputs[i].capacity : 0))
            tf_fail(run, TENFOLD_SHORT_MEMORY, "output '%s' needs %llu bytes",
                    run->info->outputs[i].name, (unsigned long long)run->outputs[i].size);
    tf_fail(run, TENFOLD_SHORT_MEMORY, "the workspace needs %llu bytes",
            (unsigned long long)run->report->workspace_size);
}

static tenfold_status execute(
    int query, const tenfold_model *model, const tenfold_options *options,
    const tenfold_tensor *inputs, tenfold_tensor *outputs, tenfold_report *report) {
    tenfold_report unwanted;
    tf_run run = {.inputs = inputs, .outputs = outputs, .dry = query};
    begin(&run, report ? report : &unwanted);
    const tenfold_info *info = run.info;
    if (!model || model->info != info)
        tf_fail(&run, TENFOLD_BAD_ARGUMENT, "`model` has not been opened by this code");
    if ((!inputs && info->input_count) || (!outputs && info->output_count))
        tf_fail(&run, TENFOLD_BAD_ARGUMENT, "`inputs` or `outputs` is NULL");
    read_options(&run, options);
    if (run.status != TENFOLD_OK) return run.status;

    for (size_t i = 0; i < info->input_count; i++) check_input(&run, &info->inputs[i], &inputs[i]);
    for (size_t i = 0; i < info->output_count; i++)
        prepare_output(&run, &info->outputs[i], &outputs[i]);
    if (run.status != TENFOLD_OK) return run.status;

    run.weights = (char *)model->weights;
    tf_this_program.entry(&run);
    if (query) return run.status;
    if (run.options.observe) run.options.observe(run.options.observer, -1);
    if (run.dry) report_shortage(&run);
    return run.status;
}

tenfold_status TF_NAME(query)(
    const tenfold_model *model, const tenfold_options *options,
    const tenfold_tensor *inputs, tenfold_tensor *outputs, tenfold_report *report) {
    return execute(1, model, options, inputs, outputs, report);
}

tenfold_status TF_NAME(run)(
    const tenfold_model *model, const tenfold_options *options,
    const tenfold_tensor *inputs, tenfold_tensor *outputs, tenfold_report *report) {
    return execute(0, model, options, inputs, outputs, report);
}
