/* Cancels a product of [ROWS, 64] by [64, 96] once its kernel has been called. */
#include <stdio.h>
#include <stdlib.h>

#include "model.h"

enum { ROWS = 4096 };
static volatile int cancel;
static float x[ROWS][64], y[ROWS][96];

static void observe(void *observer, int call) { (void)observer, cancel = call >= 0 || cancel; }

int main(void) {
    tenfold_model model;
    tenfold_options options = {.size = sizeof options, .observe = observe, .cancel = &cancel};
    tenfold_tensor input = {.data = x, .capacity = sizeof x, .rank = 2, .shape = {ROWS, 64}};
    tenfold_tensor output = {.data = y, .capacity = sizeof y};
    options.workspace = aligned_alloc(64, options.workspace_size = 1 << 24);
    y[ROWS - 1][0] = 7;
    if (model_open(&model, NULL, 0, NULL)) return 1;
    if (model_run(&model, &options, &input, &output, NULL) != TENFOLD_CANCELLED) return 2;
    if (y[ROWS - 1][0] != 7) return 3;
    cancel = 0, options.observe = NULL;
    if (model_run(&model, &options, &input, &output, NULL) || y[ROWS - 1][0] != 0) return 4;
    puts("cancelled, with the last row unwritten; then it ran");
    return 0;
}
