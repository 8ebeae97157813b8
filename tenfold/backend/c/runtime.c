/* The functions of model.h, but for the pool: they check a call, and run the model's entry. */
#define TF_NEEDS_PROCESSOR
#include "tenfold_platform.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#ifndef TENFOLD_NO_CHECKSUM
#include "tenfold_checksum.h"
#endif

#define LARGEST_SYMBOL ((int64_t)1 << 48)
#define LARGEST_SIZE 4e18

int tf_cpu_has(unsigned features) { return !(features & ~tf_cpu_features()); }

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

void tf_start_from(tf_run *run, int output, int input) {
    const tenfold_tensor *to = &run->outputs[output], *from = &run->inputs[input];
    if (!run->dry && to->size && to->data != from->data) tf_copy(run, to->data, from->data, to->size);
}

static char *workspace(tf_run *run) {
    /* Variables start on a cache line, wherever the workspace ends. */
    const size_t bytes = run->planned_bytes + (run->variable_bytes ? run->variable_bytes + 64 : 0);
    run->report->workspace_size = bytes;
    return memory(run, run->options.workspace, run->options.workspace_size, bytes);
}

char *tf_workspace(tf_run *run, int64_t size) {
    const size_t bytes = addressable(run, size);
    if (bytes > run->planned_bytes) run->planned_bytes = bytes;
    return workspace(run);
}

/* A variable that moves doubles, so that all its earlier places together are smaller than it is. */
char *tf_reserve(tf_run *run, tf_variable *variable, int64_t size) {
    const size_t bytes = addressable(run, size);
    if (bytes > variable->capacity) {
        const size_t least = bytes / 2 > variable->capacity ? bytes : 2 * variable->capacity;
        if (least > PTRDIFF_MAX / 2 - run->variable_bytes) return too_large(run), workspace(run);
        const size_t capacity = (least + 63) / 64 * 64;
        run->variable_bytes += capacity;
        char *data = workspace(run);
        if (!run->dry) {
            data += run->options.workspace_size - run->variable_bytes;
            data -= (uintptr_t)data % 64;
            if (variable->capacity) tf_copy(run, data, variable->data, variable->capacity);
        }
        *variable = (tf_variable){data, capacity};
    }
    return variable->data ? variable->data : (char *)&run->nothing;
}

int tf_call(tf_run *run, int number) {
    if (!tf_goes_on(run)) tf_fail(run, TENFOLD_CANCELLED, "the run was cancelled");
    if (run->options.observe) tf_wait(run);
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

/* The first that this processor runs, or else the last. */
static const tf_program *best_program(void) {
    const tf_program *program = &tf_this_program;
    while (program->fallback && !program->is_supported()) program = program->fallback;
    return program;
}

const tenfold_info *TF_NAME(info)(void) { return &best_program()->info; }

static void begin(tf_run *run, const tf_program *program, tenfold_report *report) {
    run->info = &program->info;
    run->report = report;
    report->workspace_size = 0;
    report->exact = 1;
    report->message[0] = '\0';
}

static void check_weights(tf_run *run, const void *weights, size_t size) {
    struct {
        char magic[8];
        uint64_t version, size;
        char fingerprint[32], tag[4];
        uint32_t checksum;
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
#ifndef TENFOLD_NO_CHECKSUM
    if (run->status != TENFOLD_OK) return;
    const unsigned char *values = (const unsigned char *)weights + sizeof header;
    if (tf_crc32(values, (size_t)header.size - sizeof header) != header.checksum)
        tf_fail(run, bad, "the weights are damaged: their checksum is wrong");
    if (header.checksum != TF_WEIGHTS_CHECKSUM)
        tf_fail(run, bad, "the weights belong to another model: compile and copy both together");
#endif
}

tenfold_status TF_NAME(open)(
    tenfold_model *model, const void *weights, size_t size, tenfold_report *report) {
    tenfold_report unwanted;
    tf_run run = {.status = TENFOLD_OK};
    const tf_program *program = best_program();
    begin(&run, program, report ? report : &unwanted);
#if TF_EMBEDDED
    extern const void *const tf_embedded_weights;
    if (!weights) {
        weights = tf_embedded_weights;
        size = (size_t)run.info->weights_size;
    }
#endif
    if (!model) tf_fail(&run, TENFOLD_BAD_ARGUMENT, "`model` is NULL");
    if (!TF_DEVICE && !program->is_supported())
        tf_fail(&run, TENFOLD_UNSUPPORTED_CPU,
                "this processor lacks instructions of the target %s", run.info->target);
    check_weights(&run, weights, size);
#if TF_DEVICE
    if (run.status == TENFOLD_OK) weights = tf_open_device(&run, program, weights);
#endif
    if (model) *model = (tenfold_model){run.status == TENFOLD_OK ? run.info : NULL, weights};
    return run.status;
}

/* A program that was built before a field was added gives a smaller size. That field stays 0. */
static void read_options(tf_run *run, const tenfold_options *options) {
    if (!options || options->size < offsetof(tenfold_options, seed)) {
        tf_fail(run, TENFOLD_BAD_ARGUMENT, "options.size must be sizeof(tenfold_options)");
        return;
    }
    memcpy(&run->options, options,
           options->size < sizeof *options ? options->size : sizeof *options);
    static const int never = 0;
    if (!run->options.cancel || run->dry) run->options.cancel = &never;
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
    /* A loop whose state grows would otherwise start again for each further iteration. */
    size_t *needed = &run->report->workspace_size;
    if (run->variable_bytes && *needed > run->options.workspace_size && *needed < SIZE_MAX / 2)
        *needed *= 2;
    for (size_t i = 0; i < run->info->output_count; i++)
        if (run->outputs[i].size > (run->outputs[i].data ? run->outputs[i].capacity : 0))
            tf_fail(run, TENFOLD_SHORT_MEMORY, "output '%s' needs %llu bytes",
                    run->info->outputs[i].name, (unsigned long long)run->outputs[i].size);
    tf_fail(run, TENFOLD_SHORT_MEMORY, "the workspace needs %llu bytes",
            (unsigned long long)run->report->workspace_size);
}

void TF_NAME(release)(tenfold_handles *handles) {
    if (!handles || !handles->release) return;
    handles->release(handles->state);
    *handles = (tenfold_handles){NULL, NULL};
}

static tenfold_status execute(
    int query, const tenfold_model *model, const tenfold_options *options,
    const tenfold_tensor *inputs, tenfold_tensor *outputs, tenfold_report *report) {
    tenfold_report unwanted;
    tf_run run = {.inputs = inputs, .outputs = outputs, .dry = query};
    const tf_program *program = &tf_this_program;
    while (model && model->info != &program->info && program->fallback) program = program->fallback;
    begin(&run, program, report ? report : &unwanted);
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
    tenfold_handles own = {NULL, NULL};
    if (!run.options.handles) run.options.handles = &own;
    tf_execute(&run, program);
    TF_NAME(release)(&own);
    if (query) return run.status;
    if (run.options.observe) run.options.observe(run.options.observer, -1);
    if (!tf_goes_on(&run)) {
        /* Kernels that were cut short may have led to other failures. */
        run.status = TENFOLD_OK;
        tf_fail(&run, TENFOLD_CANCELLED, "the run was cancelled");
    }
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
