/* Finds the driver, words its errors, and chooses the device. */
#define _POSIX_C_SOURCE 200809L
#include "tenfold_driver.h"

#include <dlfcn.h>
#include <pthread.h>
#include <string.h>
#include <unistd.h>

tf_driver cuda;

static enum { MISSING, OLD, FOUND } driver;
static CUresult started;
static pid_t owner;

static void find_driver(void) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW), *symbol;
    if (!library) return;
    driver = OLD;
#define FIND(name, suffix, ...)                           \
    if (!(symbol = dlsym(library, #name suffix))) return; \
    memcpy(&cuda.name, &symbol, sizeof symbol);
    TF_DRIVER_FUNCTIONS(FIND)
    symbol = dlsym(library, "cuGraphAddDependencies_v2");
    memcpy(&cuda.cuGraphAddDependencies, &symbol, sizeof symbol);
    driver = FOUND;
    owner = getpid();
    started = cuda.cuInit(0);
}

static const char *text_of(CUresult result) {
    const char *text = NULL;
    return cuda.cuGetErrorString(result, &text) || !text ? "unknown error" : text;
}

int tf_has_driver(tf_run *run) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    const tenfold_status unsupported = TENFOLD_UNSUPPORTED_DEVICE;
    pthread_once(&once, find_driver);
    if (driver == MISSING)
        tf_fail(run, unsupported, "NVIDIA's driver was not found: there is no libcuda.so.1"
                "\nnote: install it, or compile the model for a CPU");
    else if (driver == OLD)
        tf_fail(run, unsupported, "NVIDIA's driver is too old\nnote: install version 580 or later");
    else if (owner != getpid() || started == CUDA_ERROR_NOT_INITIALIZED)
        tf_fail(run, TENFOLD_DEVICE_FAILED, "CUDA cannot be used after a fork from a process that had"
                " used it\nnote: start the process with spawn, or fork before a GPU is used");
    else if (started)
        tf_fail(run, unsupported, "NVIDIA's driver cannot start: %s\nnote: see that nvidia-smi lists"
                " a GPU, and that CUDA_VISIBLE_DEVICES does not hide it", text_of(started));
    else
        return 1;
    return 0;
}

int tf_succeeds(tf_run *run, CUresult result, const char *call) {
    const char *advice = result == CUDA_ERROR_OUT_OF_MEMORY ? "\nnote: free some of its memory" : "";
    if (result)
        tf_fail(run, TENFOLD_DEVICE_FAILED, "the GPU failed in %s: %s%s", call, text_of(result), advice);
    return !result;
}

int tf_current_device(tf_run *run, int *device) {
    CUcontext context = NULL;
    if (!tf_has_driver(run) || !TF_TRY(run, cuCtxGetCurrent, &context)) return 0;
    return context ? TF_TRY(run, cuCtxGetDevice, device) : TF_TRY(run, cuDeviceGet, device, 0);
}

int tf_enter(tf_run *run, int device) {
    CUcontext context;
    if (!tf_has_driver(run) || !TF_TRY(run, cuDevicePrimaryCtxRetain, &context, device)) return 0;
    if (TF_TRY(run, cuCtxPushCurrent, context)) return 1;
    cuda.cuDevicePrimaryCtxRelease(device);
    return 0;
}

void tf_leave(int device) {
    CUcontext context;
    cuda.cuCtxPopCurrent(&context);
    cuda.cuDevicePrimaryCtxRelease(device);
}

int tf_allocate(tf_run *run, CUdeviceptr *address, size_t bytes, const char *what) {
    size_t unused = 0, total = 0;
    const CUresult result = cuda.cuMemAlloc(address, bytes ? bytes : 1);
    if (result == CUDA_ERROR_OUT_OF_MEMORY) {
        cuda.cuMemGetInfo(&unused, &total);
        tf_fail(run, TENFOLD_DEVICE_FAILED, "the GPU has too little memory for %s: %zu bytes are"
                " needed, and %zu of %zu are free\nnote: free some, or choose smaller inputs, a"
                " smaller model or another device", what, bytes, unused, total);
    }
    if (result) *address = 0;
    return tf_succeeds(run, result, "cuMemAlloc");
}

int tf_device_of(const void *address) {
    int type = 0, device = -1;
    int wanted[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    cuda.cuPointerGetAttributes(2, wanted, (void *[]){&type, &device}, (uintptr_t)address);
    return type == CU_MEMORYTYPE_DEVICE ? device : -1;
}

tenfold_status TF_NAME(use_device)(int number, tenfold_report *report) {
    TF_RUN(run, report);
    CUcontext context;
    int device;
    if (!tf_has_driver(&run)) return run.status;
    if (cuda.cuDeviceGet(&device, number))
        tf_fail(&run, TENFOLD_BAD_ARGUMENT, "there is no GPU with the number %d", number);
    else if (TF_TRY(&run, cuDevicePrimaryCtxRetain, &context, device))
        TF_TRY(&run, cuCtxSetCurrent, context);
    return run.status;
}
