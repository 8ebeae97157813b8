/* A program with tensors of its own on the GPU, a stream of its own, and a model with state. */
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>

#include "stream.h"

#define EXPECT(holds) \
    if (!(holds)) return fprintf(stderr, "line %d: %s\n", __LINE__, report.message), 1

int main(void) {
    tenfold_report report;
    tenfold_model model;
    tenfold_handles handles = {0};
    CUstream queues[2];
    CUdeviceptr x, y;
    float values[4] = {1, 2, 3, 4}, *result, total[4];
    EXPECT(model_use_device(99, &report) == TENFOLD_BAD_ARGUMENT);
    EXPECT(!model_use_device(0, &report) && !model_open(&model, NULL, 0, &report));
    EXPECT(!cuStreamCreate(&queues[0], CU_STREAM_NON_BLOCKING) && !cuStreamCreate(&queues[1], CU_STREAM_NON_BLOCKING));
    EXPECT(!cuMemAlloc(&x, 16) && !cuMemAlloc(&y, 16) && !cuMemAllocHost((void **)&result, 16));
    EXPECT(!cuMemcpyHtoDAsync(x, values, 16, queues[0]));

    tenfold_tensor input = {.data = (void *)x, .capacity = 16, .rank = 1, .shape = {4}};
    tenfold_tensor output = {.data = (void *)y, .capacity = 16}, state = {.data = total, .capacity = 16};
    tenfold_options options = {.size = sizeof options, .handles = &handles};
    const size_t size = model_stream_size(&input, 0);
    model_stream *stream = malloc(size);
    EXPECT(!model_stream_open(stream, size, &input, 0, &report));
    for (int step = 0; step < 4; step++) {
        options.stream = queues[step % 2];
        EXPECT(!model_stream_run(&model, &options, stream, &input, &output, &report));
    }
    EXPECT(!cuMemcpyDtoHAsync(result, y, 16, queues[1]) && !cuStreamSynchronize(queues[1]));
    EXPECT(!model_stream_get(stream, 0, &state, &report));
    for (int i = 0; i < 4; i++) printf("%g %g\n", result[i], total[i]);

    model_stream_close(stream);
    EXPECT(model_stream_run(&model, &options, stream, &input, &output, &report) == TENFOLD_BAD_ARGUMENT);
    model_close(&model);
    model_release(&handles);
    free(stream);
    return 0;
}
