
/* This model runs on a GPU. Opening it copies the weights there, so they need not outlive it, and
   it must be closed. A tensor may lie on the host or on that GPU. options.workspace is not used:
   options.handles keep the device's memory and graphs, so pass the same ones to each run.

   A run puts its work on options.stream. If all tensors are on the GPU, it may return before that
   work is done. */

/* Chooses the GPU for the models and streams that this thread opens, as cudaSetDevice does. It is
   otherwise that of the thread's current context, or else the first. */
tenfold_status ${name}_use_device(int number, tenfold_report *report);

/* Waits for the GPU, and frees the model's code and weights there. */
void ${name}_close(tenfold_model *model);
