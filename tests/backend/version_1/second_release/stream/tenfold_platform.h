/* All that differs between systems. To port Tenfold, change this file.

   A file defines TF_NEEDS_X for each part that it uses, and includes this before any other header.
   So the model itself, which needs no threads and no files, builds where there are none. */
#ifndef TF_PLATFORM_H
#define TF_PLATFORM_H

#if defined(TF_NEEDS_THREADS) && !defined(_WIN32) && !defined(_POSIX_C_SOURCE)
#define _POSIX_C_SOURCE 200809L
#endif

#if defined(_WIN32) && (defined(TF_NEEDS_THREADS) || defined(TF_NEEDS_FILES))
#ifndef WIN32_LEAN_AND_MEAN
#define WIN32_LEAN_AND_MEAN
#endif
#include <windows.h>
#endif

#include "runtime.h"

/* The processor: which of TF_AVX2 and its kin it has. */
#ifdef TF_NEEDS_PROCESSOR

#if defined(__GNUC__) && defined(__x86_64__)
#include <cpuid.h>

static inline int tf_has_all(unsigned bits, unsigned all) { return (bits & all) == all; }

static inline unsigned tf_cpu_features(void) {
    const unsigned fma = 1u << 12, osxsave = 1u << 27, avx = 1u << 28, f16c = 1u << 29;
    const unsigned avx2 = 1u << 5, bmi2 = 1u << 8, avx512_f_dq_bw_vl = 0xc0030000u;
    unsigned a, b, c, d, saved, features = TF_AVX2;
    if (!__get_cpuid(1, &a, &b, &c, &d) || !tf_has_all(c, fma | osxsave | avx | f16c)) return 0;
    /* The system must also save the wide registers. */
    __asm__ volatile("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
    if (!tf_has_all(saved, 0x06) || !__get_cpuid_count(7, 0, &a, &b, &c, &d)) return 0;
    if (!tf_has_all(b, avx2 | bmi2)) return 0;
    if (tf_has_all(saved, 0xe6) && tf_has_all(b, avx512_f_dq_bw_vl)) features |= TF_AVX512;
    if (c & 1u << 11) features |= TF_AVX512_VNNI;
    if (a >= 1 && __get_cpuid_count(7, 1, &a, &b, &c, &d) && a & 1u << 4) features |= TF_AVX_VNNI;
    return features;
}
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>

static inline unsigned tf_cpu_features(void) {
    return getauxval(AT_HWCAP) & 1ul << 20 ? TF_DOTPROD : 0;
}
#elif defined(__aarch64__) && defined(__FreeBSD__)
#include <sys/auxv.h>

static inline unsigned tf_cpu_features(void) {
    unsigned long bits = 0;
    elf_aux_info(AT_HWCAP, &bits, sizeof bits);
    return bits & 1ul << 20 ? TF_DOTPROD : 0;
}
#elif defined(__ARM_FEATURE_DOTPROD)
static inline unsigned tf_cpu_features(void) { return TF_DOTPROD; }
#else
static inline unsigned tf_cpu_features(void) { return 0; }
#endif

#endif

/* Threads, locks, a clock and aligned memory. TF_HAS_THREADS is defined if there are any. */
#if defined(TF_NEEDS_THREADS) && !defined(TENFOLD_NO_THREADS) && !defined(__STDC_NO_ATOMICS__) && \
    !(defined(__wasm__) && !defined(__wasm_atomics__))
#define TF_HAS_THREADS

#include <stdlib.h>

enum { TF_STACK_BYTES = 8 << 20 };

/* Tells the processor that this thread spins. */
static inline void tf_relax(void) {
#if defined(__GNUC__) && defined(__x86_64__)
    __asm__ volatile("pause");
#elif defined(__GNUC__) && defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

#ifdef _WIN32
#include <malloc.h>
#include <process.h>

typedef HANDLE tf_thread;
typedef SRWLOCK tf_mutex;
typedef CONDITION_VARIABLE tf_condition;

/* The head of a thread's function, which returns 0. */
#define TF_THREAD_FUNCTION(name, argument) unsigned __stdcall name(void *argument)

static inline int tf_thread_start(tf_thread *t, TF_THREAD_FUNCTION(run, own), void *own) {
    const unsigned lazily = STACK_SIZE_PARAM_IS_A_RESERVATION;
    return (*t = (HANDLE)_beginthreadex(NULL, TF_STACK_BYTES, run, own, lazily, NULL)) != NULL;
}

static inline void tf_thread_join(tf_thread t) { WaitForSingleObject(t, INFINITE), CloseHandle(t); }
static inline void tf_yield(void) { SwitchToThread(); }

static inline void tf_mutex_init(tf_mutex *m) { InitializeSRWLock(m); }
static inline void tf_mutex_destroy(tf_mutex *m) { (void)m; }
static inline void tf_lock(tf_mutex *m) { AcquireSRWLockExclusive(m); }
static inline void tf_unlock(tf_mutex *m) { ReleaseSRWLockExclusive(m); }

static inline void tf_condition_init(tf_condition *c) { InitializeConditionVariable(c); }
static inline void tf_condition_destroy(tf_condition *c) { (void)c; }
static inline void tf_wake_all(tf_condition *c) { WakeAllConditionVariable(c); }

static inline void tf_sleep(tf_condition *c, tf_mutex *m) {
    SleepConditionVariableSRW(c, m, INFINITE, 0);
}

static inline int64_t tf_nanoseconds(void) {
    LARGE_INTEGER now, rate;
    QueryPerformanceCounter(&now);
    QueryPerformanceFrequency(&rate);
    return (int64_t)(1e9 * (double)now.QuadPart / (double)rate.QuadPart);
}

static inline void *tf_aligned_alloc(size_t to, size_t size) { return _aligned_malloc(size, to); }
static inline void tf_aligned_free(void *memory) { _aligned_free(memory); }

#else
#include <pthread.h>
#include <sched.h>
#include <time.h>

typedef pthread_t tf_thread;
typedef pthread_mutex_t tf_mutex;
typedef pthread_cond_t tf_condition;

#define TF_THREAD_FUNCTION(name, argument) void *name(void *argument)

static inline int tf_thread_start(tf_thread *t, TF_THREAD_FUNCTION(run, own), void *own) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, TF_STACK_BYTES);
    const int error = pthread_create(t, &attributes, run, own);
    pthread_attr_destroy(&attributes);
    return !error;
}

static inline void tf_thread_join(tf_thread t) { pthread_join(t, NULL); }
static inline void tf_yield(void) { sched_yield(); }

static inline void tf_mutex_init(tf_mutex *m) { pthread_mutex_init(m, NULL); }
static inline void tf_mutex_destroy(tf_mutex *m) { pthread_mutex_destroy(m); }
static inline void tf_lock(tf_mutex *m) { pthread_mutex_lock(m); }
static inline void tf_unlock(tf_mutex *m) { pthread_mutex_unlock(m); }

static inline void tf_condition_init(tf_condition *c) { pthread_cond_init(c, NULL); }
static inline void tf_condition_destroy(tf_condition *c) { pthread_cond_destroy(c); }
static inline void tf_wake_all(tf_condition *c) { pthread_cond_broadcast(c); }
static inline void tf_sleep(tf_condition *c, tf_mutex *m) { pthread_cond_wait(c, m); }

static inline int64_t tf_nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

static inline void *tf_aligned_alloc(size_t to, size_t size) { return aligned_alloc(to, size); }
static inline void tf_aligned_free(void *memory) { free(memory); }

#endif
#endif

/* Files and the command line. Paths and arguments are UTF-8, and files may pass 2 GB. */
#ifdef TF_NEEDS_FILES

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#ifdef _WIN32
#include <shellapi.h>

#define tf_ftell _ftelli64
#define tf_fseek _fseeki64

/* Those that `main` gets have lost whatever the system's code page lacks. NULL without memory. */
static inline char **tf_arguments(int *count, char **given) {
    wchar_t **wide = CommandLineToArgvW(GetCommandLineW(), count);
    if (!wide || !(given = calloc((size_t)*count + 1, sizeof *given))) return NULL;
    for (int i = 0; i < *count; i++) {
        const int size = WideCharToMultiByte(CP_UTF8, 0, wide[i], -1, NULL, 0, NULL, NULL);
        if (!(given[i] = malloc((size_t)size))) return NULL;
        WideCharToMultiByte(CP_UTF8, 0, wide[i], -1, given[i], size, NULL, NULL);
    }
    LocalFree(wide);
    return given;
}

static inline FILE *tf_fopen(const char *path, int writes) {
    wchar_t wide[32768]; /* The longest path that Windows knows. */
    if (MultiByteToWideChar(CP_UTF8, 0, path, -1, wide, sizeof wide / sizeof *wide))
        return _wfopen(wide, writes ? L"wb" : L"rb");
    errno = ENAMETOOLONG;
    return NULL;
}

#else

#define tf_ftell ftell
#define tf_fseek fseek

static inline char **tf_arguments(int *count, char **given) { return (void)count, given; }
static inline FILE *tf_fopen(const char *path, int writes) { return fopen(path, writes ? "wb" : "rb"); }

#endif
#endif

/* Assembly that begins and ends the constant data of a symbol, which is private to the library. */
#ifdef TF_NEEDS_ASSEMBLY

#if defined(__APPLE__)
#define TF_DATA_BEGIN(symbol) ".pushsection __TEXT,__const\n.private_extern " symbol "\n"
#define TF_DATA_END(symbol) ".popsection"
#elif defined(_WIN32)
#define TF_DATA_BEGIN(symbol) ".section .rdata,\"dr\"\n"
#define TF_DATA_END(symbol) ".text"
#elif defined(__wasm__)
#define TF_DATA_BEGIN(symbol) ".section .rodata." symbol ",\"\",@\n.hidden " symbol "\n"
#define TF_DATA_END(symbol) ".size " symbol ", . - " symbol
#else
#define TF_DATA_BEGIN(symbol) ".pushsection .rodata\n.hidden " symbol "\n"
#define TF_DATA_END(symbol) ".popsection"
#endif

#endif

#endif
