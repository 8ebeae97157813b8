
/* The states lie on the GPU that was current when the stream was opened. This frees them. */
void ${name}_stream_close(${name}_stream *stream);
