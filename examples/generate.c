/* Continues a list of token ids with a language model, greedily, and with no Python.

   tenfold compile smollm2 -o model && make -C model
   cc -I model examples/generate.c model/libmodel.a -lm -pthread -o generate
   ./generate model/model.weights 20 504 3575 282 4649 314 */
#include <stdio.h>
#include <stdlib.h>

#include "stream.h"

static tenfold_report report;

static void expect(int holds, const char *otherwise) {
    if (!holds) fprintf(stderr, "error: %s\n", otherwise), exit(1);
}

static void *allocate(size_t size) {
    void *memory = aligned_alloc(64, size / 64 * 64 + 64);
    expect(memory != NULL, "out of memory");
    return memory;
}

static void open_model(tenfold_model *model, const char *path) {
    const size_t size = model_info()->weights_size;
    void *weights = allocate(size);
    FILE *file = fopen(path, "rb");
    expect(file != NULL, "cannot open the weights");
    expect(model_open(model, weights, fread(weights, 1, size, file), &report) == TENFOLD_OK, report.message);
    fclose(file);
}

int main(int argc, char **argv) {
    expect(argc > 3, "usage: generate WEIGHTS COUNT TOKEN...");
    tenfold_model model;
    open_model(&model, argv[1]);
    const int count = atoi(argv[2]), given = argc - 3;
    int64_t *tokens = allocate(given * sizeof *tokens);
    for (int i = 0; i < given; i++) tokens[i] = atoll(argv[3 + i]);
    tenfold_tensor ids = {.data = tokens, .capacity = given * sizeof *tokens, .rank = 2, .shape = {1, given}};

    const size_t size = model_stream_size(&ids, given + count);
    model_stream *stream = allocate(size);
    expect(model_stream_open(stream, size, &ids, given + count, &report) == TENFOLD_OK, report.message);
    tenfold_options options = {.size = sizeof options, .threads = 2, .parallel = model_pool_run};
    options.pool = model_pool_create(options.threads);

    tenfold_tensor logits = {.data = NULL};
    for (int made = 0; made < count;) {
        const tenfold_status status = model_stream_run(&model, &options, stream, &ids, &logits, &report);
        if (status == TENFOLD_SHORT_MEMORY) { /* The state is unchanged: make room, and call again. */
            free(options.workspace), free(logits.data);
            options.workspace = allocate(options.workspace_size = 2 * report.workspace_size);
            logits.data = allocate(logits.capacity = logits.size);
            continue;
        }
        expect(status == TENFOLD_OK, report.message);
        const float *scores = logits.data;
        tokens[0] = 0, ids.shape[1] = 1;
        for (int64_t token = 1; token < logits.shape[0]; token++)
            if (scores[token] > scores[tokens[0]]) tokens[0] = token;
        printf(++made < count ? "%lld " : "%lld\n", (long long)tokens[0]);
    }
    model_pool_destroy(options.pool);
    return 0;
}
