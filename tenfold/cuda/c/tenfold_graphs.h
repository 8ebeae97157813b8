/* Collects a run's launches, and starts them together as a graph. */
#ifndef TF_CUDA_GRAPHS_H
#define TF_CUDA_GRAPHS_H

#include "tenfold_code.h"

/* For each launch: the number of its kernel, its blocks, and then its arguments. */
typedef struct {
    uint64_t *words;
    size_t size, capacity;
    size_t launches;
    uint64_t hash; /* Of the kernels alone. */
} tf_queue;

typedef struct {
    tf_queue launches; /* As `executable` has them. */
    CUgraph graph;
    CUgraphExec executable; /* NULL until these kernels come a second time. */
    CUgraphNode *nodes;
    uint64_t last_use;
} tf_graph;

enum { TF_MOST_GRAPHS = 64, TF_MOST_LAUNCHES = 4096, TF_MOST_ARGUMENTS = 500 };

typedef struct {
    tf_queue queue;
    tf_graph graphs[TF_MOST_GRAPHS];
    uint64_t uses;
} tf_launcher;

#define tf_enqueue TF_NAME(tf_enqueue)
#define tf_start TF_NAME(tf_start)
#define tf_drop TF_NAME(tf_drop)
#define tf_free_launcher TF_NAME(tf_free_launcher)

/* Returns the place for the launch's arguments, or NULL if the run has failed. */
TF_INTERNAL uint64_t *tf_enqueue(
    tf_run *run, const tf_opened *model, tf_launcher *launcher, int kernel, int64_t blocks);
/* Starts what is queued on the run's stream. If it returns 0, the run has failed. */
TF_INTERNAL int tf_start(tf_run *run, const tf_opened *model, tf_launcher *launcher);
/* Forgets what is queued. */
TF_INTERNAL void tf_drop(tf_launcher *launcher);
TF_INTERNAL void tf_free_launcher(tf_launcher *launcher);

#endif
