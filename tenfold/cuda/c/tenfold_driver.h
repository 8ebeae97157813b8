/* The part of CUDA's driver API that a model uses. The driver is found when a model is opened, so a
   library builds without CUDA's headers and links to none of its libraries. */
#ifndef TF_CUDA_DRIVER_H
#define TF_CUDA_DRIVER_H

#include "runtime.h"

typedef int CUresult;
typedef uint64_t CUdeviceptr;
typedef void *CUcontext, *CUmodule, *CUfunction, *CUstream, *CUevent;
typedef void *CUgraph, *CUgraphNode, *CUgraphExec;

typedef struct {
    CUfunction func;
    unsigned gridDimX, gridDimY, gridDimZ, blockDimX, blockDimY, blockDimZ, sharedMemBytes;
    void **kernelParams, **extra, *kern;
    CUcontext ctx;
} CUDA_KERNEL_NODE_PARAMS;

typedef struct {
    int id, padding;
    union {
        int number;
        uint64_t room[8];
    } value;
} CUlaunchAttribute;

typedef struct {
    unsigned gridDimX, gridDimY, gridDimZ, blockDimX, blockDimY, blockDimZ, sharedMemBytes;
    CUstream hStream;
    CUlaunchAttribute *attrs;
    unsigned numAttrs;
} CUlaunchConfig;

typedef struct {
    unsigned char from_port, to_port, type, reserved[5];
} CUgraphEdgeData;

enum {
    CUDA_ERROR_OUT_OF_MEMORY = 2,
    CUDA_ERROR_NOT_INITIALIZED = 3,
    CUDA_ERROR_UNSUPPORTED_PTX_VERSION = 222,
    CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT = 16,
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75,
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76,
    CU_EVENT_DISABLE_TIMING = 2,
    CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8,
    CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC = 1,
    CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC = 1,
    CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION = 6,
    CU_MEMORYTYPE_DEVICE = 2,
    CU_POINTER_ATTRIBUTE_MEMORY_TYPE = 2,
    CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL = 9
};

/* Each function's name, the suffix of its symbol, and its parameters. */
#define TF_DRIVER_FUNCTIONS(F)                                                                     \
    F(cuInit, "", unsigned)                                                                        \
    F(cuGetErrorString, "", CUresult, const char **)                                               \
    F(cuDeviceGet, "", int *, int)                                                                 \
    F(cuDeviceGetAttribute, "", int *, int, int)                                                   \
    F(cuDevicePrimaryCtxRetain, "", CUcontext *, int)                                              \
    F(cuDevicePrimaryCtxRelease, "_v2", int)                                                       \
    F(cuCtxGetCurrent, "", CUcontext *)                                                            \
    F(cuCtxSetCurrent, "", CUcontext)                                                              \
    F(cuCtxPushCurrent, "_v2", CUcontext)                                                          \
    F(cuCtxPopCurrent, "_v2", CUcontext *)                                                         \
    F(cuCtxGetDevice, "", int *)                                                                   \
    F(cuCtxSynchronize, "", void)                                                                  \
    F(cuModuleLoadData, "", CUmodule *, const void *)                                              \
    F(cuModuleUnload, "", CUmodule)                                                                \
    F(cuModuleGetFunction, "", CUfunction *, CUmodule, const char *)                               \
    F(cuFuncSetAttribute, "", CUfunction, int, int)                                                \
    F(cuMemAlloc, "_v2", CUdeviceptr *, size_t)                                                    \
    F(cuMemFree, "_v2", CUdeviceptr)                                                               \
    F(cuMemGetInfo, "_v2", size_t *, size_t *)                                                     \
    F(cuMemcpyAsync, "", CUdeviceptr, CUdeviceptr, size_t, CUstream)                               \
    F(cuMemsetD8Async, "", CUdeviceptr, unsigned char, size_t, CUstream)                           \
    F(cuMemsetD32Async, "", CUdeviceptr, unsigned, size_t, CUstream)                               \
    F(cuPointerGetAttributes, "", unsigned, int *, void **, CUdeviceptr)                           \
    F(cuStreamIsCapturing, "", CUstream, int *)                                                    \
    F(cuStreamSynchronize, "", CUstream)                                                           \
    F(cuStreamWaitEvent, "", CUstream, CUevent, unsigned)                                          \
    F(cuEventCreate, "", CUevent *, unsigned)                                                      \
    F(cuEventDestroy, "_v2", CUevent)                                                              \
    F(cuEventRecord, "", CUevent, CUstream)                                                        \
    F(cuEventSynchronize, "", CUevent)                                                             \
    F(cuLaunchKernelEx, "", const CUlaunchConfig *, CUfunction, void **, void **)                  \
    F(cuGraphCreate, "", CUgraph *, unsigned)                                                      \
    F(cuGraphDestroy, "", CUgraph)                                                                 \
    F(cuGraphAddKernelNode, "_v2", CUgraphNode *, CUgraph, const CUgraphNode *, size_t,            \
      const CUDA_KERNEL_NODE_PARAMS *)                                                             \
    F(cuGraphInstantiateWithFlags, "", CUgraphExec *, CUgraph, unsigned long long)                 \
    F(cuGraphExecKernelNodeSetParams, "_v2", CUgraphExec, CUgraphNode,                             \
      const CUDA_KERNEL_NODE_PARAMS *)                                                             \
    F(cuGraphExecDestroy, "", CUgraphExec)                                                         \
    F(cuGraphLaunch, "", CUgraphExec, CUstream)

typedef struct {
#define TF_FIELD(name, suffix, ...) CUresult (*name)(__VA_ARGS__);
    TF_DRIVER_FUNCTIONS(TF_FIELD)
    /* NULL if the driver lacks it. A graph's kernels then do not overlap. */
    TF_FIELD(cuGraphAddDependencies, "_v2", CUgraph, const CUgraphNode *, const CUgraphNode *,
             const CUgraphEdgeData *, size_t)
} tf_driver;

#define cuda TF_NAME(tf_cuda)
#define tf_has_driver TF_NAME(tf_has_driver)
#define tf_succeeds TF_NAME(tf_succeeds)
#define tf_current_device TF_NAME(tf_current_device)
#define tf_enter TF_NAME(tf_enter)
#define tf_leave TF_NAME(tf_leave)
#define tf_allocate TF_NAME(tf_allocate)
#define tf_device_of TF_NAME(tf_device_of)

/* May be used once tf_has_driver has said so. */
extern tf_driver cuda;

/* Each of these fails the run if it returns 0. */
TF_INTERNAL int tf_has_driver(tf_run *run);
TF_INTERNAL int tf_succeeds(tf_run *run, CUresult result, const char *call);
#define TF_TRY(run, name, ...) tf_succeeds(run, cuda.name(__VA_ARGS__), #name)
/* The device of this thread's context, or else the first. */
TF_INTERNAL int tf_current_device(tf_run *run, int *device);
/* Retains the device's primary context and makes it current, until tf_leave. */
TF_INTERNAL int tf_enter(tf_run *run, int device);
TF_INTERNAL void tf_leave(int device);
TF_INTERNAL int tf_allocate(tf_run *run, CUdeviceptr *address, size_t bytes, const char *what);

/* The device that holds this memory, or -1 for the host. */
TF_INTERNAL int tf_device_of(const void *address);

/* Declares a run for a function that has only a report, which may be NULL. */
#define TF_RUN(run, given)                                   \
    tenfold_report unwanted;                                 \
    tf_run run = {.report = (given) ? (given) : &unwanted}; \
    run.report->message[0] = '\0'

#endif
