/* A neural network, compiled by Tenfold for ${target}.

${ports}

   No function keeps state or allocates, but for the pool and the libraries of back ends. Threads
   may run one model at the same time, each with its own workspace and handles. */
#ifndef TENFOLD_MODEL_${name}_H
#define TENFOLD_MODEL_${name}_H

#include "tenfold.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The names, types and shapes of the inputs and outputs. */
const tenfold_info *${name}_info(void);

/* Checks the processor and the weights: the contents of model.weights, which must outlive `model`.
   They are fastest if aligned to 64 bytes. If they are embedded, pass NULL and 0. It reads all
   of them for their checksum, unless the library was built with TENFOLD_NO_CHECKSUM. */
tenfold_status ${name}_open(
    tenfold_model *model, const void *weights, size_t size, tenfold_report *report);

/* Writes the size of the workspace to `report`, and the sizes and shapes of the outputs to
   `outputs`. Reads only the inputs' shapes and the number of threads. */
tenfold_status ${name}_query(
    const tenfold_model *model, const tenfold_options *options,
    const tenfold_tensor *inputs, tenfold_tensor *outputs, tenfold_report *report);

/* Computes the outputs. After TENFOLD_SHORT_MEMORY, `report` and `outputs` hold the sizes to
   call again with. */
tenfold_status ${name}_run(
    const tenfold_model *model, const tenfold_options *options,
    const tenfold_tensor *inputs, tenfold_tensor *outputs, tenfold_report *report);

/* Frees what runs have left in `handles`, which may then be used again. Call it before the
   weights are freed. */
void ${name}_release(tenfold_handles *handles);

/* A pool for options.pool and options.parallel, which any Tenfold model can use. The caller is one
   of its threads. If creating it fails the result is NULL, with which the caller does all tasks. */
void *${name}_pool_create(int threads);
void ${name}_pool_run(void *pool, tenfold_task *task, void *context, int64_t count);
void ${name}_pool_destroy(void *pool);
${declarations}
#ifdef __cplusplus
}
#endif
#endif
