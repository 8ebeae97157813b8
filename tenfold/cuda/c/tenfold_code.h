/* The device's code of a model: as it lies in the library, and as it is loaded. */
#ifndef TF_CUDA_CODE_H
#define TF_CUDA_CODE_H

#include "tenfold_driver.h"

/* A file of kernels: for the GPUs that it was built for, and as text that a driver builds for others. */
typedef struct {
    const char *cubin, *ptx;
} tf_image;

typedef struct {
    const char *name;
    unsigned image, threads, shared_bytes;
    unsigned arguments; /* Each has 64 bits. */
    int checks;         /* Whether it also takes TF_CHECKS. */
} tf_kernel;

struct tf_device_code {
    size_t image_count, kernel_count;
    const tf_image *images;
    const tf_kernel *kernels;
    const char *const *reasons; /* Those of the kernels' checks. */
    int starts_early;           /* Whether each kernel itself waits for the one before it. */
};

/* What an open model's `weights` point to. Runs only read it. */
typedef struct {
    const struct tf_device_code *code;
    uint64_t serial; /* Tells it from a closed one that had its address. */
    int device, multiprocessors;
    CUdeviceptr weights;
    void *loaded[]; /* A CUfunction for each kernel, and then a CUmodule for each image. */
} tf_opened;

#ifndef TENFOLD_IMAGES_PATH
#define TENFOLD_IMAGES_PATH ""
#endif

/* Puts the file STEM.FORM into the library, with a 0 at its end. */
#define TF_TEXT(tokens) #tokens
#define TF_EXPANDED(tokens) TF_TEXT(tokens)
#define TF_INCLUDE(stem, form) TF_INCLUDE_AS(TF_NAME(stem##_##form), #stem "." #form)
#define TF_INCLUDE_AS(symbol, file)                                                               \
    __asm__(TF_DATA_BEGIN(TF_EXPANDED(symbol)) ".balign 64\n.globl " TF_EXPANDED(symbol) "\n"     \
            TF_EXPANDED(symbol) ":\n.incbin \"" TENFOLD_IMAGES_PATH file "\"\n.byte 0\n"          \
            TF_DATA_END(TF_EXPANDED(symbol)));                                                    \
    extern const char symbol[]

#endif
