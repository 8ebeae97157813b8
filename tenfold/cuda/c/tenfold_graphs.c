/* A graph is kept for each sequence of kernels that has come twice. New sizes or addresses only update
   the nodes that they concern.

   Graphs are built node by node. Capturing a stream would make other threads' calls of CUDA fail. */
#include "tenfold_graphs.h"

#include <stdlib.h>
#include <string.h>

enum { KERNEL, BLOCKS, ARGUMENTS, FEWEST_LAUNCHES = 3 };

static size_t words_of(const tf_opened *model, uint64_t kernel) {
    const tf_kernel *k = &model->code->kernels[kernel];
    return ARGUMENTS + k->arguments + 2 * (size_t)k->checks;
}

static int reserve(tf_run *run, tf_queue *queue, size_t size) {
    if (size <= queue->capacity) return 1;
    uint64_t *words = realloc(queue->words, 2 * size * sizeof *words);
    if (!words) return tf_fail(run, TENFOLD_DEVICE_FAILED, "the host is out of memory"), 0;
    queue->words = words;
    queue->capacity = 2 * size;
    return 1;
}

uint64_t *tf_enqueue(
    tf_run *run, const tf_opened *model, tf_launcher *launcher, int kernel, int64_t blocks) {
    tf_queue *queue = &launcher->queue;
    const size_t size = words_of(model, (uint64_t)kernel);
    if (queue->launches == TF_MOST_LAUNCHES && !tf_start(run, model, launcher)) return NULL;
    if (!reserve(run, queue, queue->size + size)) return NULL;
    uint64_t *launch = queue->words + queue->size;
    launch[KERNEL] = (uint64_t)kernel;
    launch[BLOCKS] = (uint64_t)blocks;
    queue->size += size;
    queue->launches++;
    queue->hash = queue->hash * 1000003 + (uint64_t)kernel;
    return launch + ARGUMENTS;
}

void tf_drop(tf_launcher *launcher) {
    launcher->queue = (tf_queue){.words = launcher->queue.words, .capacity = launcher->queue.capacity};
}

/* `pointers` gets the address of each argument. */
static CUDA_KERNEL_NODE_PARAMS parameters(const tf_opened *model, uint64_t *launch, void **pointers) {
    const tf_kernel *kernel = &model->code->kernels[launch[KERNEL]];
    for (size_t i = ARGUMENTS; i < words_of(model, launch[KERNEL]); i++) pointers[i - ARGUMENTS] = launch + i;
    return (CUDA_KERNEL_NODE_PARAMS){
        model->loaded[launch[KERNEL]], (unsigned)launch[BLOCKS], 1, 1, kernel->threads, 1, 1,
        kernel->shared_bytes, pointers, NULL, NULL, NULL};
}

#define EACH_LAUNCH(launch, queue)                                         \
    for (uint64_t *launch = (queue)->words; launch < (queue)->words + (queue)->size; \
         launch += words_of(model, launch[KERNEL]))

static int launch_each(tf_run *run, const tf_opened *model, tf_queue *queue) {
    void *pointers[TF_MOST_ARGUMENTS];
    CUlaunchAttribute early = {CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, 0, {1}};
    EACH_LAUNCH(launch, queue) {
        const CUDA_KERNEL_NODE_PARAMS p = parameters(model, launch, pointers);
        const CUlaunchConfig config = {p.gridDimX, 1, 1, p.blockDimX, 1, 1, p.sharedMemBytes, run->options.stream,
                                       &early, model->code->starts_early && launch != queue->words};
        if (!TF_TRY(run, cuLaunchKernelEx, &config, p.func, pointers, NULL)) return 0;
    }
    return 1;
}

static int has_kernels_of(const tf_opened *model, const tf_queue *known, const tf_queue *queue) {
    if (known->hash != queue->hash || known->size != queue->size) return 0;
    EACH_LAUNCH(launch, queue)
        if (launch[KERNEL] != known->words[launch - queue->words + KERNEL]) return 0;
    return 1;
}

static void destroy(tf_graph *graph) {
    if (graph->executable) cuda.cuGraphExecDestroy(graph->executable);
    if (graph->graph) cuda.cuGraphDestroy(graph->graph);
    free(graph->nodes);
    free(graph->launches.words);
    *graph = (tf_graph){.last_use = 0};
}

static int instantiate(tf_run *run, const tf_opened *model, tf_graph *graph, tf_queue *queue) {
    void *pointers[TF_MOST_ARGUMENTS];
    const CUgraphEdgeData early = {
        .from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC, .type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC};
    CUgraphNode *node = graph->nodes = calloc(queue->launches, sizeof *node);
    if (!node) return tf_fail(run, TENFOLD_DEVICE_FAILED, "the host is out of memory"), 0;
    if (!TF_TRY(run, cuGraphCreate, &graph->graph, 0)) return 0;
    EACH_LAUNCH(launch, queue) {
        const CUDA_KERNEL_NODE_PARAMS p = parameters(model, launch, pointers);
        const CUgraphNode *before = node == graph->nodes ? NULL : node - 1;
        const int overlaps = before && model->code->starts_early && cuda.cuGraphAddDependencies;
        if (!TF_TRY(run, cuGraphAddKernelNode, node, graph->graph, before, before && !overlaps, &p) ||
            (overlaps && !TF_TRY(run, cuGraphAddDependencies, graph->graph, before, node, &early, 1)))
            return 0;
        node++;
    }
    return TF_TRY(run, cuGraphInstantiateWithFlags, &graph->executable, graph->graph, 0);
}

static int update(tf_run *run, const tf_opened *model, tf_graph *graph, tf_queue *queue) {
    void *pointers[TF_MOST_ARGUMENTS];
    CUgraphNode *node = graph->nodes;
    EACH_LAUNCH(launch, queue) {
        const uint64_t *known = graph->launches.words + (launch - queue->words);
        if (memcmp(launch, known, words_of(model, launch[KERNEL]) * sizeof *known) != 0) {
            const CUDA_KERNEL_NODE_PARAMS p = parameters(model, launch, pointers);
            if (!TF_TRY(run, cuGraphExecKernelNodeSetParams, graph->executable, *node, &p)) return 0;
        }
        node++;
    }
    return 1;
}

static int start_as_graph(tf_run *run, const tf_opened *model, tf_launcher *launcher) {
    tf_queue *queue = &launcher->queue;
    tf_graph *graph = NULL, *stalest = launcher->graphs;
    for (tf_graph *g = launcher->graphs; !graph && g < launcher->graphs + TF_MOST_GRAPHS; g++) {
        if (has_kernels_of(model, &g->launches, queue)) graph = g;
        if (g->last_use < stalest->last_use) stalest = g;
    }
    int started;
    if (graph) {
        started = (graph->executable ? update : instantiate)(run, model, graph, queue) &&
                  TF_TRY(run, cuGraphLaunch, graph->executable, run->options.stream);
    } else {
        destroy(graph = stalest);
        started = launch_each(run, model, queue);
    }
    if (!started) return destroy(graph), 0;
    const tf_queue spare = graph->launches;
    graph->launches = *queue;
    graph->last_use = ++launcher->uses;
    *queue = spare;
    return 1;
}

int tf_start(tf_run *run, const tf_opened *model, tf_launcher *launcher) {
    const int started = launcher->queue.launches < FEWEST_LAUNCHES
                            ? launch_each(run, model, &launcher->queue)
                            : start_as_graph(run, model, launcher);
    tf_drop(launcher);
    return started;
}

void tf_free_launcher(tf_launcher *launcher) {
    for (int i = 0; i < TF_MOST_GRAPHS; i++) destroy(&launcher->graphs[i]);
    free(launcher->queue.words);
}
