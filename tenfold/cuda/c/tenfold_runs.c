/* Runs the entry for a GPU. Its launches are queued, and start when it reads data or ends.

   Kernels see only the device's memory, aligned to 16 bytes. Any other tensor gets a copy there. */
#include <stdlib.h>
#include <string.h>

#include "tenfold_graphs.h"

enum { ALIGNMENT = 16, MOST_CHECKED = 256, GROUPS = 256 };
#define NO_FAULT UINT32_MAX

typedef struct {
    CUdeviceptr address;
    size_t size;
} memory;

/* What one set of handles keeps from run to run. */
typedef struct {
    const tf_opened *model;
    uint64_t serial;
    int device;
    size_t tensor_count;
    tf_launcher launcher;
    memory workspace;
    /* The word in which kernels leave a failed check, the seed, and the counters of tf_arrivals. Each
       starts ALIGNMENT bytes after the one before. */
    memory words;
    int fault_is_clear;
    /* The places of the calls with checks that have been launched since that word was read. */
    const char *places[MOST_CHECKED];
    int place_count, has_checked;
    /* Follows the last run that returned before its work was done. */
    CUevent done;
    int is_busy;
    /* For each input and then each output: its copy, and the tensor that the entry sees. */
    memory *copies;
    tenfold_tensor *tensors;
} session;

static session *session_of(tf_run *run) { return run->options.handles->state; }

static void release(void *state) {
    TF_RUN(run, (tenfold_report *)NULL);
    session *s = state;
    if (tf_enter(&run, s->device)) {
        if (s->is_busy) cuda.cuEventSynchronize(s->done);
        if (s->done) cuda.cuEventDestroy(s->done);
        tf_free_launcher(&s->launcher);
        for (size_t i = 0; s->copies && i < s->tensor_count; i++)
            if (s->copies[i].size) cuda.cuMemFree(s->copies[i].address);
        if (s->workspace.size) cuda.cuMemFree(s->workspace.address);
        if (s->words.size) cuda.cuMemFree(s->words.address);
        cuda.cuDevicePrimaryCtxRelease(s->device);
        tf_leave(s->device);
    }
    free(s->copies);
    free(s->tensors);
    free(s);
}

/* The contents are lost. Memory that grows again gets room to spare, if there is any. */
static int grow(tf_run *run, memory *m, size_t size, const char *what) {
    if (size <= m->size) return 1;
    const size_t ample = m->size + m->size / 2;
    if (m->size && !(TF_TRY(run, cuStreamSynchronize, run->options.stream) && TF_TRY(run, cuMemFree, m->address)))
        return 0;
    m->size = ample > size && !cuda.cuMemAlloc(&m->address, ample) ? ample
              : tf_allocate(run, &m->address, size, what)          ? size
                                                                   : 0;
    return m->size != 0;
}

static session *open_session(tf_run *run, const tf_opened *model) {
    tenfold_handles *handles = run->options.handles;
    session *s = handles->release == release ? handles->state : NULL;
    if (s && s->serial == model->serial) return s;
    TF_NAME(release)(handles);
    const size_t count = run->info->input_count + run->info->output_count;
    CUcontext context;
    if ((s = calloc(1, sizeof *s))) {
        cuda.cuDevicePrimaryCtxRetain(&context, model->device);
        *handles = (tenfold_handles){s, release};
        s->model = model;
        s->device = model->device;
        s->tensor_count = count;
        s->copies = calloc(count + 1, sizeof *s->copies);
        s->tensors = calloc(count + 1, sizeof *s->tensors);
    }
    if (!s || !s->copies || !s->tensors)
        return tf_fail(run, TENFOLD_DEVICE_FAILED, "the host is out of memory"), NULL;
    if (!grow(run, &s->words, 2 * ALIGNMENT + GROUPS * sizeof(uint32_t), "a run") ||
        !TF_TRY(run, cuMemsetD8Async, s->words.address, 0, s->words.size, run->options.stream) ||
        !TF_TRY(run, cuEventCreate, &s->done, CU_EVENT_DISABLE_TIMING))
        return NULL;
    s->serial = model->serial;
    return s;
}

static int start(tf_run *run) {
    session *s = session_of(run);
    return !run->dry && tf_start(run, s->model, &s->launcher);
}

/* What the entry calls */

void tf_launch(tf_run *run, int number, int64_t blocks, const uint64_t *arguments) {
    if (blocks > INT32_MAX)
        tf_fail(run, TENFOLD_BAD_SHAPE, "these inputs need more blocks than a GPU can launch at once");
    if (run->dry || blocks < 1) return;
    session *s = session_of(run);
    const tf_kernel *kernel = &s->model->code->kernels[number];
    uint64_t *queued = tf_enqueue(run, s->model, &s->launcher, number, blocks);
    if (!queued) return;
    memcpy(queued, arguments, kernel->arguments * sizeof *arguments);
    if (kernel->checks) {
        queued[kernel->arguments] = s->words.address;
        queued[kernel->arguments + 1] = (uint64_t)s->place_count;
        s->has_checked = 1;
    }
}

void tf_copy(tf_run *run, void *to, const void *from, size_t bytes) {
    if (start(run)) TF_TRY(run, cuMemcpyAsync, (uintptr_t)to, (uintptr_t)from, bytes, run->options.stream);
}

/* A fill takes its value now, where a copy might read the stack later. */
void tf_write(tf_run *run, void *to, const void *from, size_t bytes) {
    const size_t step = bytes % 4 ? 1 : 4;
    for (size_t at = 0; at < bytes && start(run); at += step) {
        const CUdeviceptr address = (uintptr_t)to + at;
        uint32_t word = 0;
        memcpy(&word, (const char *)from + at, step);
        if (step == 4)
            TF_TRY(run, cuMemsetD32Async, address, word, 1, run->options.stream);
        else
            TF_TRY(run, cuMemsetD8Async, address, (unsigned char)word, 1, run->options.stream);
    }
}

void tf_wait(tf_run *run) {
    if (!start(run)) return;
    session *s = session_of(run);
    uint32_t fault = NO_FAULT;
    if (s->has_checked) tf_copy(run, &fault, (void *)(uintptr_t)s->words.address, sizeof fault);
    if (TF_TRY(run, cuStreamSynchronize, run->options.stream) && fault != NO_FAULT) {
        const char *place = fault >> 16 < (uint32_t)s->place_count ? s->places[fault >> 16] : "";
        tf_fail(run, TENFOLD_BAD_VALUE, "%s%s", place, s->model->code->reasons[fault & 0xffff]);
    }
    s->place_count = s->has_checked = 0;
}

void tf_read(tf_run *run, void *to, const void *from, size_t bytes) {
    tf_copy(run, to, from, bytes);
    tf_wait(run);
    if (run->dry) memset(to, 0, bytes);
}

int tf_checked(tf_run *run, const char *place) {
    if (run->dry) return 0;
    session *s = session_of(run);
    s->places[s->place_count++] = place;
    if (s->place_count == MOST_CHECKED || run->fault) tf_wait(run);
    return tf_faulted(run, place) || run->status != TENFOLD_OK;
}

char *tf_seed(tf_run *run) {
    if (run->dry) return (char *)&run->nothing;
    char *seed = (char *)(uintptr_t)(session_of(run)->words.address + ALIGNMENT);
    tf_write(run, seed, &run->options.seed, sizeof run->options.seed);
    return seed;
}

uint64_t tf_arrivals(tf_run *run) { return run->dry ? 0 : session_of(run)->words.address + 2 * ALIGNMENT; }

/* A run */

/* Whether kernels can use the memory where it lies. */
static int is_usable(tf_run *run, const tenfold_port *port, const void *data, int *on_host) {
    const int device = tf_device_of(data), own = session_of(run)->device;
    if (device >= 0 && device != own)
        tf_fail(run, TENFOLD_BAD_ARGUMENT, "'%s' is on GPU %d, and the model on GPU %d", port->name, device, own);
    *on_host |= device < 0;
    return device == own && (uintptr_t)data % ALIGNMENT == 0;
}

static void place_inputs(tf_run *run, session *s, int *on_host) {
    for (size_t i = 0; i < run->info->input_count; i++) {
        const tenfold_port *port = &run->info->inputs[i];
        tenfold_tensor *input = &s->tensors[i];
        *input = run->inputs[i];
        size_t bytes = port->element_size;
        for (int64_t axis = 0; axis < port->rank; axis++) bytes *= (size_t)input->shape[axis];
        if (!bytes) input->data = NULL;
        if (!bytes || is_usable(run, port, input->data, on_host)) continue;
        if (!grow(run, &s->copies[i], bytes, "an input")) return;
        input->data = (void *)(uintptr_t)s->copies[i].address;
        tf_copy(run, input->data, run->inputs[i].data, bytes);
    }
}

/* Gives the entry the memory that its last attempt has asked for. Returns whether any has grown. */
static int place_outputs(tf_run *run, session *s, const tenfold_tensor *given, int *on_host) {
    int has_grown = run->report->workspace_size > s->workspace.size;
    if (has_grown) grow(run, &s->workspace, run->report->workspace_size << !!run->variable_bytes, "the workspace");
    run->options.workspace = (void *)(uintptr_t)s->workspace.address;
    run->options.workspace_size = s->workspace.size;
    for (size_t i = 0; i < run->info->output_count; i++) {
        tenfold_tensor *output = &run->outputs[i];
        memory *copy = &s->copies[run->info->input_count + i];
        const size_t capacity = given[i].data ? given[i].capacity : 0;
        if (!capacity || is_usable(run, &run->info->outputs[i], given[i].data, on_host)) continue;
        if (output->size > copy->size && output->size <= capacity)
            has_grown |= grow(run, copy, output->size, "an output");
        output->data = (void *)(uintptr_t)copy->address;
        output->capacity = copy->size < capacity ? copy->size : capacity;
    }
    return has_grown && run->status == TENFOLD_OK;
}

static void attempt(tf_run *run, session *s, const tf_program *program) {
    tf_drop(&s->launcher);
    s->place_count = s->has_checked = 0;
    run->planned_bytes = run->variable_bytes = 0;
    run->report->exact = 1;
    run->dry = run->status != TENFOLD_OK;
    if (!s->fault_is_clear && !run->dry)
        TF_TRY(run, cuMemsetD8Async, s->words.address, 0xff, sizeof(uint32_t), run->options.stream);
    s->fault_is_clear = 0;
    program->entry(run);
    if (!tf_goes_on(run)) tf_fail(run, TENFOLD_CANCELLED, "the run was cancelled");
}

static void run_in(tf_run *run, session *s, const tf_program *program) {
    const tenfold_tensor *inputs = run->inputs;
    tenfold_tensor *outputs = run->outputs;
    const CUstream stream = run->options.stream;
    const size_t count = run->info->output_count;
    int on_host = 0;
    if (s->is_busy && !TF_TRY(run, cuStreamWaitEvent, stream, s->done, 0)) return;
    tf_drop(&s->launcher);
    place_inputs(run, s, &on_host);
    run->inputs = s->tensors;
    run->outputs = s->tensors + run->info->input_count;
    for (size_t i = 0; i < count; i++) run->outputs[i] = outputs[i];
    place_outputs(run, s, outputs, &on_host);
    do attempt(run, s, program);
    while (run->dry && run->status == TENFOLD_OK && place_outputs(run, s, outputs, &on_host));

    /* A failed check must be known before the caller's memory is written. */
    if (s->has_checked || run->options.observe) tf_wait(run);
    for (size_t i = 0; i < count; i++) {
        const tenfold_tensor *result = &run->outputs[i];
        if (result->size && result->data != outputs[i].data) tf_copy(run, outputs[i].data, result->data, result->size);
        outputs[i].size = result->size;
        memcpy(outputs[i].shape, result->shape, sizeof result->shape);
    }
    s->fault_is_clear = start(run);
    s->is_busy = !on_host && !run->dry && TF_TRY(run, cuEventRecord, s->done, stream);
    if (!s->is_busy) TF_TRY(run, cuStreamSynchronize, stream);
    run->inputs = inputs;
    run->outputs = outputs;
}

void tf_execute(tf_run *run, const tf_program *program) {
    const tf_opened *model = (const tf_opened *)run->weights;
    run->weights = (char *)(uintptr_t)model->weights;
    run->options.threads = model->multiprocessors;
    if (run->dry) {
        program->entry(run);
    } else if (tf_enter(run, model->device)) {
        int is_capturing = 0;
        if (TF_TRY(run, cuStreamIsCapturing, run->options.stream, &is_capturing) && is_capturing)
            tf_fail(run, TENFOLD_BAD_ARGUMENT, "a run cannot be captured; it makes its own graphs");
        session *s = run->dry ? NULL : open_session(run, model);
        if (s) run_in(run, s, program);
        tf_leave(model->device);
    }
}
