/* This stands for the code of a stored folder: y = x + the weights. */
#include "runtime.h"

static void entry(tf_run *run) {
    const int64_t rows = run->inputs[0].shape[0];
    const float *x = (float *)tf_input(run, 0), *weights = (float *)(run->weights + 64);
    float *y = (float *)tf_output(run, 0, run->inputs[0].shape);
    if (tf_call(run, 0))
        for (int64_t i = 0; i < 3 * rows; i++) y[i] = x[i] + weights[i % 3];
}

static const tenfold_port ports[] = {
    {"x", "float32", "[n, 3]", 4, 2},
    {"y", "float32", "[n, 3]", 4, 2},
};
const tf_program tf_this_program = {
    {"generic", 1, 1, ports, ports + 1, 128, "0123456789abcdef0123456789abcdef"}, 0, entry,
};
