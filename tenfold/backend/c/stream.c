/* The functions of stream.h. They run the model through those of model.h.

   A state that is appended to has one buffer, which is both its input and its output. Any other has
   two, which change places after each call. */
#include "stream.h"

#include <stdio.h>
#include <string.h>

#include "runtime.h"

enum { FIXED = -1, GROWING = -2, LINE = 64 };

typedef struct {
    int input, output;
    /* If it is appended to: on which axis, and the ports that carry its length. Otherwise -1. */
    int axis, length_input, length_output;
    /* For each axis: a size, or else the input and the axis that give it. */
    struct {
        int64_t size;
        int input, axis;
    } first[TENFOLD_MAX_RANK];
} state;

/* `fed` and `shown` number the model's inputs and outputs that are the stream's. */
${tables}

struct ${name}_stream {
    tenfold_tensor inputs[INPUTS], outputs[OUTPUTS];
    int64_t first[STATES][TENFOLD_MAX_RANK];
    /* On a GPU: the memory of the states, and how the last copy to or from there has ended. */
    void *device;
    tenfold_status moved;
};

/* Copies bytes of a state. Without a source, it fills them with 0. */
static void move(TF_NAME(stream) *stream, void *to, const void *from, size_t bytes) {
#if TF_DEVICE
    if (!stream->moved) stream->moved = tf_device_move(stream->device, to, from, bytes, NULL);
#else
    (void)stream;
    from ? memcpy(to, from, bytes) : memset(to, 0, bytes);
#endif
}

#if TF_DEVICE
void TF_NAME(stream_close)(TF_NAME(stream) *stream) {
    if (!stream || !stream->device) return;
    tf_device_free(stream->device);
    stream->device = NULL;
    stream->moved = TENFOLD_BAD_ARGUMENT;
}
#endif

static const tenfold_port *port_of(const state *s) { return &${name}_info()->inputs[s->input]; }

static tenfold_status fail(
    tenfold_report *report, tenfold_status status, const state *s, const char *message) {
    if (report && s)
        snprintf(report->message, sizeof report->message, "the state '%s' %s", port_of(s)->name,
                 message);
    else if (report)
        snprintf(report->message, sizeof report->message, "%s", message);
    return status;
}

static tenfold_status health(const TF_NAME(stream) *stream, tenfold_report *report) {
    if (!stream->moved) return TENFOLD_OK;
    return fail(report, stream->moved, NULL, "the stream is closed, or the GPU failed to copy its state");
}

/* SIZE_MAX if there can be no such tensor. */
static size_t bytes_of(const state *s, const int64_t *shape) {
    size_t bytes = port_of(s)->element_size;
    for (int64_t axis = 0; axis < port_of(s)->rank; axis++) {
        if (shape[axis] < 0 || (bytes && (uint64_t)shape[axis] > SIZE_MAX / 8 / bytes))
            return SIZE_MAX;
        bytes *= (size_t)shape[axis];
    }
    return bytes;
}

/* A state's shape in the first call, and the largest that it may have. Returns the latter's bytes. */
static size_t measure(
    const state *s, const tenfold_tensor *inputs, int64_t capacity, int64_t *first, int64_t *most) {
    for (int axis = 0; axis < port_of(s)->rank; axis++) {
        const int input = s->first[axis].input;
        if (input >= 0 && !inputs) return SIZE_MAX;
        first[axis] = input < 0 ? s->first[axis].size : inputs[input].shape[s->first[axis].axis];
        most[axis] = input == GROWING || axis == s->axis ? capacity : first[axis];
        if (first[axis] < 0 || first[axis] > most[axis]) return SIZE_MAX;
    }
    return bytes_of(s, most);
}

size_t ${name}_stream_size(const tenfold_tensor *inputs, int64_t capacity) {
    size_t total = sizeof(${name}_stream);
    for (const state *s = states; s < states + STATES; s++) {
        int64_t first[TENFOLD_MAX_RANK], most[TENFOLD_MAX_RANK];
        const size_t bytes = measure(s, inputs, capacity, first, most);
        if (bytes == SIZE_MAX || total > SIZE_MAX / 2) return 0;
        total += (bytes + LINE) * (s->axis < 0 ? 2 : 1);
    }
    return total;
}

static void *take(char **rest, size_t bytes) {
    char *start = *rest + (LINE - (uintptr_t)*rest % LINE) % LINE;
    *rest = start + bytes;
    return start;
}

tenfold_status ${name}_stream_open(
    ${name}_stream *stream, size_t size, const tenfold_tensor *inputs, int64_t capacity,
    tenfold_report *report) {
    const size_t needed = ${name}_stream_size(inputs, capacity);
    if (!needed)
        return fail(report, TENFOLD_BAD_SHAPE, NULL, "no stream suits these inputs and capacity");
    if (!stream || (uintptr_t)stream % 8)
        return fail(report, TENFOLD_BAD_ARGUMENT, NULL, "`stream` is NULL or misaligned");
    if (size < needed) return fail(report, TENFOLD_SHORT_MEMORY, NULL, "the stream is too small");
    memset(stream, 0, sizeof *stream);
#if TF_DEVICE
    if ((stream->moved = tf_device_reserve(&stream->device, needed, report))) return stream->moved;
#endif
    char *rest = stream->device ? stream->device : (void *)(stream + 1);
    for (const state *s = states; s < states + STATES; s++) {
        tenfold_tensor *now = &stream->inputs[s->input], *next = &stream->outputs[s->output];
        now->rank = port_of(s)->rank;
        now->capacity = measure(s, inputs, capacity, stream->first[s - states], now->shape);
        now->data = take(&rest, now->capacity);
        *next = *now;
        if (s->axis < 0) next->data = take(&rest, next->capacity);
        if (s->axis >= 0) stream->inputs[s->length_input].rank = 2;
    }
    ${name}_stream_reset(stream);
    return TENFOLD_OK;
}

/* Copies between a state's memory and a tensor of its shape. Without one, fills the state with 0. */
static void copy(${name}_stream *stream, const state *s, char *tensor, int is_read) {
    const tenfold_tensor *held = &stream->inputs[s->input];
    const size_t bytes = bytes_of(s, held->shape);
    if (!bytes) return;
    size_t rows = 1;
    for (int axis = 0; axis < s->axis; axis++) rows *= (size_t)held->shape[axis];
    const size_t stride = bytes / rows;
    size_t used = stride;
    if (s->axis >= 0)
        used = stride / (size_t)held->shape[s->axis] *
               (size_t)stream->inputs[s->length_input].shape[1];
    for (size_t row = 0; used && row < rows; row++) {
        char *own = (char *)held->data + row * stride;
        if (is_read)
            move(stream, tensor + row * used, own, used);
        else
            move(stream, own, tensor ? tensor + row * used : NULL, used);
    }
}

static void set_shape(${name}_stream *stream, const state *s, const int64_t *shape) {
    if (s->axis >= 0)
        stream->inputs[s->length_input].shape[1] = shape[s->axis];
    else
        memcpy(stream->inputs[s->input].shape, shape, (size_t)port_of(s)->rank * sizeof *shape);
}

void ${name}_stream_reset(${name}_stream *stream) {
    for (const state *s = states; stream && s < states + STATES; s++) {
        set_shape(stream, s, stream->first[s - states]);
        copy(stream, s, NULL, 0);
    }
}

static tenfold_status call(
    int query, const tenfold_model *model, const tenfold_options *options, ${name}_stream *stream,
    const tenfold_tensor *inputs, tenfold_tensor *outputs, tenfold_report *report) {
    if (!stream || (!inputs && fed[0] >= 0) || (!outputs && shown[0] >= 0))
        return fail(report, TENFOLD_BAD_ARGUMENT, NULL, "`stream`, `inputs` or `outputs` is NULL");
    if (health(stream, report)) return stream->moved;
    for (int i = 0; fed[i] >= 0; i++) stream->inputs[fed[i]] = inputs[i];
    for (int i = 0; shown[i] >= 0; i++) stream->outputs[shown[i]] = outputs[i];
    const tenfold_status status = (query ? ${name}_query : ${name}_run)(
        model, options, stream->inputs, stream->outputs, report);
    for (int i = 0; shown[i] >= 0; i++) outputs[i] = stream->outputs[shown[i]];
    if (status != TENFOLD_OK && status != TENFOLD_SHORT_MEMORY) return status;
    for (const state *s = states; s < states + STATES; s++)
        if (stream->outputs[s->output].size > stream->outputs[s->output].capacity)
            return fail(report, TENFOLD_BAD_SHAPE, s, "is full");
    if (query || status != TENFOLD_OK) return status;

    for (const state *s = states; s < states + STATES; s++) {
        if (s->axis >= 0) {
            stream->inputs[s->length_input].shape[1] = stream->outputs[s->length_output].shape[1];
        } else {
            const tenfold_tensor old = stream->inputs[s->input];
            stream->inputs[s->input] = stream->outputs[s->output];
            stream->outputs[s->output] = old;
        }
    }
    return TENFOLD_OK;
}

tenfold_status ${name}_stream_query(
    const tenfold_model *model, const tenfold_options *options, ${name}_stream *stream,
    const tenfold_tensor *inputs, tenfold_tensor *outputs, tenfold_report *report) {
    return call(1, model, options, stream, inputs, outputs, report);
}

tenfold_status ${name}_stream_run(
    const tenfold_model *model, const tenfold_options *options, ${name}_stream *stream,
    const tenfold_tensor *inputs, tenfold_tensor *outputs, tenfold_report *report) {
    return call(0, model, options, stream, inputs, outputs, report);
}

tenfold_status ${name}_stream_rewind(
    ${name}_stream *stream, int64_t length, tenfold_report *report) {
    if (!stream) return fail(report, TENFOLD_BAD_ARGUMENT, NULL, "`stream` is NULL");
    if (!CAN_REWIND)
        return fail(report, TENFOLD_BAD_ARGUMENT, NULL,
                    "the states are not appended to in step, so they cannot rewind");
    int64_t *held = &stream->inputs[INPUTS - 1].shape[1];
    if (length < 0 || length > *held)
        return fail(report, TENFOLD_BAD_ARGUMENT, states, "has never had this length");
    *held = length;
    return TENFOLD_OK;
}

static int is_unusable(const void *stream, int number, const void *value, tenfold_report *report) {
    if (stream && value && number >= 0 && number < STATES) return 0;
    return fail(report, TENFOLD_BAD_ARGUMENT, NULL, "a pointer is NULL, or there is no such state");
}

tenfold_status ${name}_stream_get(
    ${name}_stream *stream, int number, tenfold_tensor *value, tenfold_report *report) {
    if (is_unusable(stream, number, value, report)) return TENFOLD_BAD_ARGUMENT;
    const state *s = &states[number];
    value->rank = port_of(s)->rank;
    memcpy(value->shape, stream->inputs[s->input].shape, sizeof value->shape);
    if (s->axis >= 0) value->shape[s->axis] = stream->inputs[s->length_input].shape[1];
    value->size = bytes_of(s, value->shape);
    if (value->size > (value->data ? value->capacity : 0))
        return fail(report, TENFOLD_SHORT_MEMORY, s, "does not fit in `value`");
    copy(stream, s, value->data, 1);
    return health(stream, report);
}

tenfold_status ${name}_stream_set(
    ${name}_stream *stream, int number, const tenfold_tensor *value, tenfold_report *report) {
    if (is_unusable(stream, number, value, report)) return TENFOLD_BAD_ARGUMENT;
    const state *s = &states[number];
    const tenfold_tensor *held = &stream->inputs[s->input];
    int fits = value->rank == held->rank && bytes_of(s, value->shape) <= held->capacity;
    for (int axis = 0; fits && axis < held->rank; axis++) {
        if (axis == s->axis)
            fits = value->shape[axis] <= held->shape[axis];
        else if (s->axis >= 0 || s->first[axis].input != GROWING)
            fits = value->shape[axis] == held->shape[axis];
    }
    if (!fits) return fail(report, TENFOLD_BAD_SHAPE, s, "cannot have this shape");
    if (bytes_of(s, value->shape) > (value->data ? value->capacity : 0))
        return fail(report, TENFOLD_BAD_ARGUMENT, s, "needs more bytes than `value` has");
    set_shape(stream, s, value->shape);
    copy(stream, s, value->data, 0);
    return health(stream, report);
}
