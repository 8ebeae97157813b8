/* Opens and closes models, and keeps the memory of streams: all that outlives a run's handles. */
#include <stdlib.h>

#include "tenfold_code.h"

/* The compute capability of the current device, with 80 for 8.0, or else 0. */
static int capability(tf_run *run, int *device) {
    int major, minor;
    const int known =
        tf_current_device(run, device) &&
        TF_TRY(run, cuDeviceGetAttribute, &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, *device) &&
        TF_TRY(run, cuDeviceGetAttribute, &minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, *device);
    return known ? 10 * major + minor : 0;
}

int tf_device_is_between(int oldest, int newest) {
    TF_RUN(run, (tenfold_report *)NULL);
    int device;
    const int found = capability(&run, &device);
    return found >= oldest && found <= newest;
}

static int load_image(tf_run *run, CUmodule *module, const tf_image *image) {
    CUresult result = cuda.cuModuleLoadData(module, image->cubin);
    if (result && result != CUDA_ERROR_OUT_OF_MEMORY) result = cuda.cuModuleLoadData(module, image->ptx);
    if (result == CUDA_ERROR_UNSUPPORTED_PTX_VERSION)
        tf_fail(run, TENFOLD_UNSUPPORTED_DEVICE, "NVIDIA's driver is older than the CUDA compiler that"
                " built this model\nnote: update the driver, or build with an older nvcc");
    if (result) *module = NULL;
    return tf_succeeds(run, result, "cuModuleLoadData");
}

static int load(tf_run *run, tf_opened *model, const void *weights) {
    const struct tf_device_code *code = model->code;
    const size_t bytes = (size_t)run->info->weights_size;
    const int shared = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
    CUmodule *modules = model->loaded + code->kernel_count;
    for (size_t i = 0; i < code->image_count; i++)
        if (!load_image(run, &modules[i], &code->images[i])) return 0;
    for (size_t i = 0; i < code->kernel_count; i++) {
        const tf_kernel *kernel = &code->kernels[i];
        if (!TF_TRY(run, cuModuleGetFunction, &model->loaded[i], modules[kernel->image], kernel->name) ||
            !TF_TRY(run, cuFuncSetAttribute, model->loaded[i], shared, (int)kernel->shared_bytes))
            return 0;
    }
    return TF_TRY(run, cuDeviceGetAttribute, &model->multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, model->device) &&
           tf_allocate(run, &model->weights, bytes, "the weights") &&
           TF_TRY(run, cuMemcpyAsync, model->weights, (uintptr_t)weights, bytes, NULL) &&
           TF_TRY(run, cuStreamSynchronize, NULL);
}

static void unload(tf_opened *model) {
    CUmodule *modules = model->loaded + model->code->kernel_count;
    if (model->weights) cuda.cuMemFree(model->weights);
    for (size_t i = 0; i < model->code->image_count; i++)
        if (modules[i]) cuda.cuModuleUnload(modules[i]);
}

const void *tf_open_device(tf_run *run, const tf_program *program, const void *weights) {
    static TF_ATOMIC uint64_t serials;
    const struct tf_device_code *code = program->device;
    int device;
    const int found = capability(run, &device);
    if (found && !program->is_supported())
        tf_fail(run, TENFOLD_UNSUPPORTED_DEVICE, "this GPU has the compute capability %d.%d, and cannot"
                " run code for %s\nnote: compile for %s", found / 10, found % 10, run->info->target,
                found < 80 ? "a CPU; a GPU needs 8.0 or more" : "cuda-sm80, which runs on 8.0 and later");
    if (run->status != TENFOLD_OK || !tf_enter(run, device)) return NULL;
    tf_opened *model = calloc(1, sizeof *model + (code->kernel_count + code->image_count) * sizeof(void *));
    CUcontext context;
    if (!model) {
        tf_fail(run, TENFOLD_DEVICE_FAILED, "the host is out of memory");
    } else {
        model->code = code;
        model->serial = ++serials;
        model->device = device;
        /* It keeps the context alive until it is closed. */
        if (!load(run, model, weights) || !TF_TRY(run, cuDevicePrimaryCtxRetain, &context, device)) {
            unload(model);
            free(model);
            model = NULL;
        }
    }
    tf_leave(device);
    return model;
}

void TF_NAME(close)(tenfold_model *model) {
    TF_RUN(run, (tenfold_report *)NULL);
    if (!model || !model->info) return;
    tf_opened *opened = (tf_opened *)model->weights;
    if (tf_enter(&run, opened->device)) {
        cuda.cuCtxSynchronize();
        unload(opened);
        cuda.cuDevicePrimaryCtxRelease(opened->device);
        tf_leave(opened->device);
    }
    free(opened);
    *model = (tenfold_model){NULL, NULL};
}

tenfold_status tf_device_reserve(void **memory, size_t bytes, tenfold_report *report) {
    TF_RUN(run, report);
    CUdeviceptr address = 0;
    CUcontext context;
    int device;
    if (tf_current_device(&run, &device) && tf_enter(&run, device)) {
        if (tf_allocate(&run, &address, bytes, "the stream's states"))
            cuda.cuDevicePrimaryCtxRetain(&context, device);
        tf_leave(device);
    }
    *memory = (void *)(uintptr_t)address;
    return run.status;
}

/* Waits for the runs that may still use the memory, and enters its device. Returns that, or -1. */
static int enter_idle(tf_run *run, const void *memory) {
    const int device = tf_has_driver(run) ? tf_device_of(memory) : -1;
    if (device < 0) tf_fail(run, TENFOLD_BAD_ARGUMENT, "the stream is not open");
    if (device < 0 || !tf_enter(run, device)) return -1;
    tf_succeeds(run, cuda.cuCtxSynchronize(), "cuCtxSynchronize");
    return device;
}

void tf_device_free(void *memory) {
    TF_RUN(run, (tenfold_report *)NULL);
    const int device = enter_idle(&run, memory);
    if (device < 0) return;
    cuda.cuMemFree((uintptr_t)memory);
    cuda.cuDevicePrimaryCtxRelease(device);
    tf_leave(device);
}

tenfold_status tf_device_move(
    const void *memory, void *to, const void *from, size_t bytes, tenfold_report *report) {
    TF_RUN(run, report);
    const int device = enter_idle(&run, memory);
    if (device < 0) return run.status;
    if (from ? TF_TRY(&run, cuMemcpyAsync, (uintptr_t)to, (uintptr_t)from, bytes, NULL)
             : TF_TRY(&run, cuMemsetD8Async, (uintptr_t)to, 0, bytes, NULL))
        TF_TRY(&run, cuStreamSynchronize, NULL);
    tf_leave(device);
    return run.status;
}
