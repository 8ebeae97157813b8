"""A back end that makes each nn.resblock one call of a C function built on oneDNN.

    apt install libdnnl-dev
    tenfold check unet.onnx --plugin examples/backends/onednn.py

It is written for oneDNN 2, which does the convs, the product with the time vector and the SiLUs.
That version has no group norm, so the function has its own.
"""

import math
from collections.abc import Iterable

import numpy as np

from tenfold.extend import Backend, CallBuilder, Decline, Dim, Facts, at_least, nn

SOURCE = r"""
#include <dnnl.h>
#include <dnnl_debug.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

/* Debian's oneDNN takes its threads from GNU OpenMP, whose header only gcc has. */
int omp_get_max_threads(void);
void omp_set_num_threads(int count);
int omp_pause_resource_all(int kind);

#define TRY(expression) do { \
    const int status = (expression); \
    if (status && !*call->message) \
        snprintf(call->message, sizeof call->message, "%s from %s", \
                 dnnl_status2str(status), #expression); \
    if (status) return status; \
} while (0)

/* A conv of one sample, with its sizes in oneDNN's order. Without weights there is none. */
typedef struct {
    int rank;
    dnnl_dims_t input, filter, output, strides, gaps, before, after;
    const float *weights, *bias;
} conv;

typedef struct {
    int64_t groups;
    double epsilon;
    const float *scale, *shift;
} norm;

/* A primitive with its arguments. */
typedef struct {
    dnnl_primitive_t primitive;
    dnnl_exec_arg_t args[5];
    int count;
} step;

enum { FIRST, SECOND, SKIP, TIME, CONVS };

typedef struct {
    conv convs[CONVS];
    norm norms[2];
    int time_scales;
    float output_scale;
} resblock;

typedef struct {
    resblock is;
    dnnl_stream_t stream;
    dnnl_primitive_attr_t attributes;
    step products[CONVS], silus[CONVS], reorder;
    float *inputs[CONVS], *outputs[CONVS];
    double *sums;
} state;

static int64_t elements(int rank, const dnnl_dims_t dims) {
    return rank ? dims[rank - 1] * elements(rank - 1, dims) : 1;
}

/* A child process would wait for ever for its parent's threads. */
static void end_threads(void) { omp_pause_resource_all(1); }
static void end_threads_at_fork(void) { pthread_atfork(end_threads, NULL, NULL); }

static int start(tenfold_call *call) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    dnnl_engine_t engine;
    pthread_once(&once, end_threads_at_fork);
    TRY(dnnl_engine_create(&engine, dnnl_cpu, 0));
    call->library = engine;
    return 0;
}

static int add_arg(tenfold_call *call, step *s, int role, const dnnl_memory_desc_t *layout,
                   const void *data) {
    s->args[s->count].arg = role;
    TRY(dnnl_memory_create(&s->args[s->count].memory, layout, call->library, (void *)data));
    s->count++;
    return 0;
}

/* With a scratchpad of its own, a primitive may run on any thread. */
static int create(tenfold_call *call, step *s, dnnl_primitive_desc_t plan) {
    const dnnl_memory_desc_t pad = *dnnl_primitive_desc_query_md(plan, dnnl_query_scratchpad_md, 0);
    const int status = dnnl_primitive_create(&s->primitive, plan);
    dnnl_primitive_desc_destroy(plan);
    return status ? status : add_arg(call, s, DNNL_ARG_SCRATCHPAD, &pad, DNNL_MEMORY_ALLOCATE);
}

static void destroy(step *s) {
    dnnl_primitive_destroy(s->primitive);
    for (int i = 0; i < s->count; i++) dnnl_memory_destroy(s->args[i].memory);
    *s = (step){0};
}

static int execute(state *s, const step *one) {
    const int status = dnnl_primitive_execute(one->primitive, s->stream, one->count, one->args);
    return status ? status : (int)dnnl_stream_wait(s->stream);
}

/* Prepares conv i, which works from inputs[i] to outputs[i], and a SiLU of its input in place. */
static int prepare(tenfold_call *call, state *s, int i) {
    static const dnnl_format_tag_t last[] = {dnnl_nwc, dnnl_nhwc, dnnl_ndhwc};
    static const dnnl_format_tag_t plain[] = {dnnl_oiw, dnnl_oihw, dnnl_oidhw};
    const conv *c = &s->is.convs[i];
    const int rank = c->rank, tag = rank - 3;
    s->inputs[i] = malloc(elements(rank, c->input) * sizeof(float));
    s->outputs[i] = malloc(elements(rank, c->output) * sizeof(float));
    TRY(s->inputs[i] && s->outputs[i] ? dnnl_success : dnnl_out_of_memory);
    dnnl_memory_desc_t x, y, stored, packed, bias;
    TRY(dnnl_memory_desc_init_by_tag(&x, rank, c->input, dnnl_f32, last[tag]));
    TRY(dnnl_memory_desc_init_by_tag(&y, rank, c->output, dnnl_f32, last[tag]));
    TRY(dnnl_memory_desc_init_by_tag(&stored, rank, c->filter, dnnl_f32, plain[tag]));
    TRY(dnnl_memory_desc_init_by_tag(&packed, rank, c->filter, dnnl_f32, dnnl_format_tag_any));
    TRY(dnnl_memory_desc_init_by_tag(&bias, 1, c->filter, dnnl_f32, dnnl_x));

    dnnl_primitive_desc_t plan;
    dnnl_convolution_desc_t product;
    step *p = &s->products[i], *silu = &s->silus[i];
    TRY(dnnl_dilated_convolution_forward_desc_init(&product, dnnl_forward_inference,
        dnnl_convolution_direct, &x, &packed, &bias, &y, c->strides, c->gaps, c->before, c->after));
    TRY(dnnl_primitive_desc_create(&plan, &product, s->attributes, call->library, NULL));
    packed = *dnnl_primitive_desc_query_md(plan, dnnl_query_weights_md, 0);
    TRY(create(call, p, plan));
    TRY(add_arg(call, p, DNNL_ARG_SRC, &x, s->inputs[i]));
    TRY(add_arg(call, p, DNNL_ARG_DST, &y, s->outputs[i]));
    TRY(add_arg(call, p, DNNL_ARG_BIAS, &bias, c->bias));
    TRY(add_arg(call, p, DNNL_ARG_WEIGHTS, &packed, DNNL_MEMORY_ALLOCATE));

    /* The layout of the weights depends on the processor, so they are packed only now. */
    void *weights;
    TRY(dnnl_memory_get_data_handle(p->args[p->count - 1].memory, &weights));
    TRY(dnnl_reorder_primitive_desc_create(
        &plan, &stored, call->library, &packed, call->library, s->attributes));
    TRY(create(call, &s->reorder, plan));
    TRY(add_arg(call, &s->reorder, DNNL_ARG_FROM, &stored, c->weights));
    TRY(add_arg(call, &s->reorder, DNNL_ARG_TO, &packed, weights));
    TRY(execute(s, &s->reorder));
    destroy(&s->reorder);

    dnnl_eltwise_desc_t swish;
    TRY(dnnl_eltwise_forward_desc_init(
        &swish, dnnl_forward_inference, dnnl_eltwise_swish, &x, 1, 0));
    TRY(dnnl_primitive_desc_create(&plan, &swish, s->attributes, call->library, NULL));
    TRY(create(call, silu, plan));
    TRY(add_arg(call, silu, DNNL_ARG_SRC, &x, s->inputs[i]));
    return add_arg(call, silu, DNNL_ARG_DST, &x, s->inputs[i]);
}

static int set_up(tenfold_call *call, const resblock *block) {
    const int64_t channels = block->convs[FIRST].input[1] + block->convs[SECOND].input[1];
    state *s = call->state = calloc(1, sizeof *s);
    TRY(s && (s->sums = malloc(2 * channels * sizeof(double))) ? dnnl_success : dnnl_out_of_memory);
    s->is = *block;
    TRY(dnnl_stream_create(&s->stream, call->library, dnnl_stream_default_flags));
    TRY(dnnl_primitive_attr_create(&s->attributes));
    TRY(dnnl_primitive_attr_set_scratchpad_mode(s->attributes, dnnl_scratchpad_mode_user));
    for (int i = 0; i < CONVS; i++)
        if (block->convs[i].weights) TRY(prepare(call, s, i));
    return 0;
}

static void tear_down(state *s) {
    if (!s) return;
    for (int i = 0; i < CONVS; i++) {
        destroy(&s->products[i]);
        destroy(&s->silus[i]);
        free(s->inputs[i]);
        free(s->outputs[i]);
    }
    destroy(&s->reorder);
    dnnl_primitive_attr_destroy(s->attributes);
    dnnl_stream_destroy(s->stream);
    free(s->sums);
    free(s);
}

/* Turns each channel's sum into the mean of its group. */
static void average(double *sums, int64_t channels, int64_t groups, int64_t pixels) {
    const int64_t width = channels / groups;
    for (double *group = sums; group < sums + channels; group += width) {
        double total = 0;
        for (int64_t c = 0; c < width; c++) total += group[c];
        for (int64_t c = 0; c < width; c++) group[c] = total / (double)(width * pixels);
    }
}

/* Writes the group norm of x to the input of conv i. */
static void normalize(state *s, int i, const float *x) {
    const norm *n = &s->is.norms[i];
    const conv *next = &s->is.convs[i];
    const int64_t channels = next->input[1], size = elements(next->rank, next->input);
    double *mean = s->sums, *factor = s->sums + channels;
    for (int64_t c = 0; c < channels; c++) mean[c] = factor[c] = 0;
    for (int64_t p = 0; p < size; p += channels)
        for (int64_t c = 0; c < channels; c++) mean[c] += x[p + c];
    average(mean, channels, n->groups, size / channels);
    for (int64_t p = 0; p < size; p += channels)
        for (int64_t c = 0; c < channels; c++)
            factor[c] += (x[p + c] - mean[c]) * (x[p + c] - mean[c]);
    average(factor, channels, n->groups, size / channels);
    for (int64_t c = 0; c < channels; c++) factor[c] = n->scale[c] / sqrt(factor[c] + n->epsilon);
    for (int64_t p = 0; p < size; p += channels)
        for (int64_t c = 0; c < channels; c++)
            s->inputs[i][p + c] = (float)((x[p + c] - mean[c]) * factor[c] + n->shift[c]);
}

static int convolve(state *s, int i) {
    const int status = i == SKIP ? 0 : execute(s, &s->silus[i]);
    return status ? status : execute(s, &s->products[i]);
}

static int convolve_copy(state *s, int i, const float *x) {
    const int64_t size = elements(s->is.convs[i].rank, s->is.convs[i].input);
    for (int64_t k = 0; k < size; k++) s->inputs[i][k] = x[k];
    return convolve(s, i);
}

static int run_sample(tenfold_call *call, const float *x, const float *time, float *y) {
    state *s = call->state;
    const conv *second = &s->is.convs[SECOND];
    const int64_t channels = second->input[1], size = elements(second->rank, second->input);
    const float *t = s->outputs[TIME];
    float *before = s->outputs[FIRST], *after = s->inputs[SECOND];
    if (time) TRY(convolve_copy(s, TIME, time));
    normalize(s, FIRST, x);
    TRY(convolve(s, FIRST));
    for (int64_t p = 0; time && !s->is.time_scales && p < size; p += channels)
        for (int64_t c = 0; c < channels; c++) before[p + c] += t[c];
    normalize(s, SECOND, before);
    for (int64_t p = 0; time && s->is.time_scales && p < size; p += channels)
        for (int64_t c = 0; c < channels; c++)
            after[p + c] = after[p + c] * (1 + t[c]) + t[channels + c];
    TRY(convolve(s, SECOND));
    if (s->outputs[SKIP]) TRY(convolve_copy(s, SKIP, x));
    const float *skip = s->outputs[SKIP] ? s->outputs[SKIP] : x;
    for (int64_t k = 0, end = elements(second->rank, second->output); k < end; k++)
        y[k] = (s->outputs[SECOND][k] + skip[k]) * s->is.output_scale;
    return 0;
}

/* Evaluates a status with as many threads as the model may use. */
#define WITH_THREADS(expression) do { \
    const int before = omp_get_max_threads(); \
    omp_set_num_threads(call->threads); \
    const int status = (expression); \
    omp_set_num_threads(before); \
    if (status) return status; \
} while (0)
"""


def array(value: nn.Value | None) -> np.ndarray | None:
    return nn.constant_array(value, math.inf)


class OneDNN(Backend):
    """Makes each nn.resblock one call of oneDNN."""

    name = "onednn"
    merges = False
    source = SOURCE
    setup = "return start(call);"
    teardown = "if (call->library) dnnl_engine_destroy(call->library);"
    link_flags = "-ldnnl", "-l:libgomp.so.1"

    def takes(self, op: nn.Op, facts: Facts) -> list[nn.Op] | None:
        if not isinstance(op, nn.ResBlock):
            return None
        if op.input.type.dtype != np.float32:
            raise Decline("it is not in f32")
        if not op.is_channels_last or op.window1.rank > 3:
            raise Decline("its images are not channels-last with at most three axes")
        if any(w and w.ceil for w in (op.window1, op.window2, op.skip_window)):
            raise Decline("a window rounds its size up")
        weights = [op.time_weight, *(x for x in op.tensors[1:] if x is not op.time)]
        if any(x and nn.recipe_of(x) is None for x in weights):
            raise Decline("its weights are not constants")
        if not all(facts.proves(at_least(n, 1)) for x in op.tensors for n in x.type.shape[1:]):
            raise Decline("a sample might be empty")
        if 0 in (op.filter1.type.size, op.filter2.type.size):
            raise Decline("a conv has no outputs")
        hidden = output_shape(op.input.type.shape, op.filter1, op.window1)
        ends = [output_shape(hidden, op.filter2, op.window2), op.input.type.shape]
        if op.skip_filter and op.skip_window:
            ends[1] = output_shape(op.input.type.shape, op.skip_filter, op.skip_window)
        width = hidden[-1] * (2 if op.time_mode == "scale_shift" else 1)
        if not facts.same_shape(ends[0][1:], ends[1][1:]) or (
            op.time_weight and op.time_weight.type.shape[1] != width
        ):
            raise Decline("a sum broadcasts along more than the batch")
        return [op]

    def emit(self, b: CallBuilder) -> None:
        ((op,),) = b.matches
        assert isinstance(op, nn.ResBlock)

        def sizes(values: Iterable[Dim | int]) -> str:
            return "{" + ", ".join(map(b.size, values)) + "}"

        def filled(value: nn.Value | None, count: int, default: float) -> str:
            return b.pointer(value) if value else b.constant(np.full(count, default, np.float32))

        def conv(shape, filter_: np.ndarray, window: nn.Window, bias: nn.Value | None) -> str:
            output = output_sizes(shape[1:-1], window)
            fields = [
                (1, filter_.shape[1], *shape[1:-1]),
                filter_.shape,
                (1, len(filter_), *output),
                window.all_strides,
                [dilation - 1 for dilation in window.all_dilations],
                window.before,
                window.after,
            ]
            constants = b.constant(filter_), filled(bias, len(filter_), 0)
            return f"{{{filter_.ndim}, {', '.join([*map(sizes, fields), *constants])}}}"

        def norm(i: int, channels: Dim, scale: nn.Value | None, shift: nn.Value | None) -> str:
            constants = f"{filled(scale, int(channels), 1)}, {filled(shift, int(channels), 0)}"
            return f"{{{op.groups[i]}, {op.epsilons[i]}, {constants}}}"

        def sample(x: nn.Value) -> str:
            """Sample n, or the only one if the batch broadcasts."""
            batch, *rest = x.type.shape
            return f"{b.pointer(x)} + n % {b.size(batch)} * {b.size(math.prod(rest))}"

        shape = op.input.type.shape
        hidden = output_shape(shape, op.filter1, op.window1)
        convs = {
            "FIRST": conv(shape, array(op.filter1), op.window1, op.bias1),
            "SECOND": conv(hidden, array(op.filter2), op.window2, op.bias2),
        }
        if op.skip_filter:
            convs["SKIP"] = conv(shape, array(op.skip_filter), op.skip_window, op.skip_bias)
        if op.time:  # A product with a vector is a conv of one pixel.
            filter_ = array(op.time_weight).T[..., None]
            convs["TIME"] = conv((1, 1, 1), filter_, nn.Window((1,)), op.time_bias)
        b.setup("const resblock block = {")
        for name, text in convs.items():
            b.setup(f".convs[{name}] = {text},")
        b.setup(f"""
            .norms[FIRST] = {norm(0, op.filter1.type.shape[1], op.scale1, op.shift1)},
            .norms[SECOND] = {norm(1, hidden[-1], op.scale2, op.shift2)},
            .time_scales = {int(op.time_mode == "scale_shift")},
            .output_scale = {op.output_scale}f}};
            WITH_THREADS(set_up(call, &block));
        """)
        tensors = sample(op.input), sample(op.time) if op.time else "NULL", sample(op.result)
        b.run(f"""
            for (int64_t n = 0; n < {b.size(op.result.type.shape[0])}; n++)
                WITH_THREADS(run_sample(call, {", ".join(tensors)}));
        """)
        b.teardown("tear_down(call->state);")


def output_sizes(sizes: Iterable[Dim | int], window: nn.Window) -> list[Dim]:
    axes = zip(sizes, window.before, window.after, window.spans, window.all_strides, strict=True)
    return [(n + before + after - span) // stride + 1 for n, before, after, span, stride in axes]


def output_shape(shape: tuple[Dim, ...], filter_: nn.Value, window: nn.Window) -> tuple[Dim, ...]:
    return (shape[0], *output_sizes(shape[1:-1], window), filter_.type.shape[0])
