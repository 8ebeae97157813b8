/* Runs the model as a stream, which carries its state from each call to the next.

${ports}

   A stream is one block of your memory, which must not move. One thread may use it at a time. */
#ifndef TENFOLD_STREAM_${name}_H
#define TENFOLD_STREAM_${name}_H

#include "model.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct ${name}_stream ${name}_stream;

/* The bytes of a stream whose states may grow to `capacity` on an axis, or 0 if there is no such
   stream. Only the shapes of the inputs are read, for the sizes that states share with them. */
size_t ${name}_stream_size(const tenfold_tensor *inputs, int64_t capacity);

/* Makes a stream in `size` bytes from malloc. States start as zeros, and empty where they grow.
   The room that they have yet to grow into is not touched. */
tenfold_status ${name}_stream_open(
    ${name}_stream *stream, size_t size, const tenfold_tensor *inputs, int64_t capacity,
    tenfold_report *report);

/* As ${name}_query and ${name}_run, for the inputs and outputs above. Only a run that succeeds
   changes the state. One that would exceed the capacity fails with TENFOLD_BAD_SHAPE. */
tenfold_status ${name}_stream_query(
    const tenfold_model *model, const tenfold_options *options, ${name}_stream *stream,
    const tenfold_tensor *inputs, tenfold_tensor *outputs, tenfold_report *report);
tenfold_status ${name}_stream_run(
    const tenfold_model *model, const tenfold_options *options, ${name}_stream *stream,
    const tenfold_tensor *inputs, tenfold_tensor *outputs, tenfold_report *report);

/* Makes the next call like the first. */
void ${name}_stream_reset(${name}_stream *stream);

/* Keeps only the first `length` positions. All states must be appended to, and in step. */
tenfold_status ${name}_stream_rewind(
    ${name}_stream *stream, int64_t length, tenfold_report *report);

/* Copies a state out of the stream, as into an output, or into it, as from an input. States that
   grow in step share their length, so set all of those. */
tenfold_status ${name}_stream_get(
    ${name}_stream *stream, int number, tenfold_tensor *value, tenfold_report *report);
tenfold_status ${name}_stream_set(
    ${name}_stream *stream, int number, const tenfold_tensor *value, tenfold_report *report);
${declarations}
#ifdef __cplusplus
}
#endif
#endif
