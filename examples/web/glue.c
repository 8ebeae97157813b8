/* The few functions of numbers that model.mjs needs, so that it knows no struct. */
#include <stdlib.h>

#include "model.h"

#define EXPORT(name) __attribute__((export_name(#name))) name

static tenfold_model model;
static tenfold_report report;
static tenfold_options options = {.size = sizeof options};
static tenfold_tensor *tensors; /* The inputs, and then the outputs. */

static void *reserve(void **memory, size_t *capacity, size_t size) {
    if (!*memory || size > *capacity) {
        free(*memory);
        if (!(*memory = aligned_alloc(64, size / 64 * 64 + 64))) __builtin_trap();
        *capacity = size;
    }
    return *memory;
}

static const tenfold_port *port(size_t i) {
    const tenfold_info *info = model_info();
    return i < info->input_count ? &info->inputs[i] : &info->outputs[i - info->input_count];
}

size_t EXPORT(input_count)(void) { return model_info()->input_count; }
size_t EXPORT(port_count)(void) { return input_count() + model_info()->output_count; }
const char *EXPORT(port_name)(size_t i) { return port(i)->name; }
const char *EXPORT(port_type)(size_t i) { return port(i)->type; }
int EXPORT(port_rank)(size_t i) { return (int)port(i)->rank; }
int64_t *EXPORT(port_shape)(size_t i) { return tensors[i].shape; }

/* The memory of a tensor, with room for `size` bytes. */
void *EXPORT(port_data)(size_t i, size_t size) {
    tensors[i].rank = port(i)->rank;
    return reserve(&tensors[i].data, &tensors[i].capacity, size);
}

void *EXPORT(allocate)(size_t size) { return reserve(&(void *){NULL}, &(size_t){0}, size); }

/* These two return NULL, or why they failed. */

const char *EXPORT(open_model)(const void *weights, size_t size) {
    tensors = calloc(port_count(), sizeof *tensors);
    return model_open(&model, weights, size, &report) ? report.message : NULL;
}

const char *EXPORT(run_model)(void) {
    tenfold_status status;
    while ((status = model_run(&model, &options, tensors, tensors + input_count(), &report)) ==
           TENFOLD_SHORT_MEMORY) {
        reserve(&options.workspace, &options.workspace_size, report.workspace_size);
        for (size_t i = input_count(); i < port_count(); i++) port_data(i, tensors[i].size);
    }
    return status ? report.message : NULL;
}
