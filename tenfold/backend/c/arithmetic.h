/* The types of generated code, and the arithmetic for which C's operators would be undefined. */
#ifndef TF_ARITHMETIC_H
#define TF_ARITHMETIC_H

#if defined(__GNUC__) && !defined(__clang__)
/* Only what is written as a multiply-add may be fused, and a short copy beats a call of memmove. */
#pragma GCC optimize("fp-contract=off", "no-tree-loop-distribute-patterns", "no-math-errno")
#endif

#include <math.h>
#include <stdint.h>
#include <string.h>

#if defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__
#error "this code needs infinities and NaN: compile it without -ffast-math"
#endif

#ifdef __clang__
#pragma clang diagnostic ignored "-Wunknown-warning-option"
#endif
#ifdef __GNUC__
/* Unrolling leaves some values unused, and vectors that are too wide never cross a call. */
#pragma GCC diagnostic ignored "-Wunused-parameter"
#pragma GCC diagnostic ignored "-Wunused-variable"
#pragma GCC diagnostic ignored "-Wunused-but-set-variable"
#pragma GCC diagnostic ignored "-Wunused-function"
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"
#define TF_ALIAS __attribute__((may_alias))
#define TF_PREFETCH(base, bytes) __builtin_prefetch((void *)((uintptr_t)(base) + (bytes)), 0, 2)
#else
#define TF_ALIAS
#define TF_PREFETCH(base, bytes) ((void)0)
#endif

/* The entry is long and runs each line once, so optimizing it would only cost time. */
#if defined(__clang__)
#define TF_UNOPTIMIZED __attribute__((optnone, noinline))
#elif defined(__GNUC__)
#define TF_UNOPTIMIZED __attribute__((optimize("O0")))
#else
#define TF_UNOPTIMIZED
#endif

/* An index from data. gcc 12 would vectorize a gather by a comparison with its mask, -1, for 1. */
static inline int64_t tf_index(int64_t value) {
#if defined(__GNUC__) && !defined(__clang__)
    __asm__("" : "+r"(value));
#endif
    return value;
}

/* Memory is reused for other types, so each of them may alias any other. */
typedef uint8_t TF_ALIAS i1;
typedef int8_t TF_ALIAS i8;
typedef int16_t TF_ALIAS i16;
typedef int32_t TF_ALIAS i32;
typedef int64_t TF_ALIAS i64;
typedef uint8_t TF_ALIAS u8;
typedef uint16_t TF_ALIAS u16;
typedef uint32_t TF_ALIAS u32;
typedef uint64_t TF_ALIAS u64;
typedef uint16_t TF_ALIAS f16;
typedef uint16_t TF_ALIAS bf16;
typedef float TF_ALIAS f32;
typedef double TF_ALIAS f64;

#define TF_BITCAST(from, to, x) ((union { from a; to b; }){x}.b)

/* Vectors */

#define TF_VECTOR(name, lane, lanes)                                       \
    typedef lane name __attribute__((vector_size(lanes * sizeof(lane)))); \
    typedef name name##_unaligned __attribute__((aligned(1), may_alias))
#define TF_AT(type, address) (*(type##_unaligned *)(address))

/* A vector, from an expression for its lane `tf_l`. */
#define TF_LANES(type, lanes, lane)                                       \
    __extension__({                                                       \
        type tf_all = {0};                                                \
        for (int tf_l = 0; tf_l < (lanes); tf_l++) tf_all[tf_l] = (lane); \
        tf_all;                                                           \
    })

#ifdef __clang__
#pragma STDC FP_CONTRACT ON
#define TF_GCC_OR_CLANG(gcc, clang) clang
#define TF_FMA(a, b, c, builtin) ((a) * (b) + (c))
#define TF_SHUFFLE(picks, a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#define TF_ROLLED _Pragma("nounroll")
#else
#define TF_GCC_OR_CLANG(gcc, clang) gcc
#define TF_FMA(a, b, c, builtin) builtin
#define TF_SHUFFLE(picks, a, b, ...) __builtin_shuffle(a, b, (picks){__VA_ARGS__})
#define TF_ROLLED
#endif

/* Indices */

/* On x86, gcc moves the minima and maxima that it recognizes into vector registers, which a tile
   then lacks. Only the option -mno-stv turns that off, so we hide them from it instead. */
static inline int64_t tf_hidden(int64_t a) {
#if defined(__GNUC__) && !defined(__clang__) && defined(__x86_64__)
    __asm__("" : "+r"(a));
#endif
    return a;
}

static inline int64_t tf_min(int64_t a, int64_t b) { return tf_hidden(a) < b ? a : b; }
static inline int64_t tf_max(int64_t a, int64_t b) { return tf_hidden(a) > b ? a : b; }
static inline int64_t tf_broadcast(int64_t a, int64_t b) { return a == 1 ? b : a; }

static inline int64_t tf_floordiv(int64_t a, int64_t b) {
    return b ? a / b - (a % b != 0 && (a < 0) != (b < 0)) : 0;
}

/* Integers. A narrower type is widened for these, and the result narrowed. */

static inline i64 tf_div_i(i64 a, i64 b) { return b == -1 ? (i64)(0 - (u64)a) : b ? a / b : 0; }
static inline u64 tf_div_u(u64 a, u64 b) { return b ? a / b : 0; }
static inline i64 tf_rem_i(i64 a, i64 b) { return b && b != -1 ? a % b : 0; }
static inline u64 tf_rem_u(u64 a, u64 b) { return b ? a % b : 0; }
static inline u64 tf_shl_u(u64 a, u64 n) { return n < 64 ? a << n : 0; }
static inline u64 tf_shl_i(i64 a, i64 n) { return tf_shl_u((u64)a, (u64)n); }
static inline u64 tf_shr_u(u64 a, u64 n) { return n < 64 ? a >> n : 0; }

static inline i64 tf_shr_i(i64 a, i64 n) {
    return a < 0 ? ~(i64)tf_shr_u((u64)~a, (u64)n) : (i64)tf_shr_u((u64)a, (u64)n);
}

/* Conversions */

static inline i64 tf_saturate_i(f64 x, i64 high) {
    return x != x ? 0 : x >= (f64)high ? high : x <= (f64)(-high - 1) ? -high - 1 : (i64)x;
}

static inline u64 tf_saturate_u(f64 x, u64 high) {
    return x >= (f64)high ? high : x > 0 ? (u64)x : 0;
}

static inline int64_t tf_scale(int64_t size, f32 factor) {
    const f32 scaled = (f32)size * factor;
    return tf_saturate_i(floorf(scaled), INT64_MAX / 2);
}

static inline f32 tf_from_bf16(bf16 x) { return TF_BITCAST(u32, f32, (u32)x << 16); }

static inline bf16 tf_to_bf16(f32 x) {
    const u32 bits = TF_BITCAST(f32, u32, x);
    return (bf16)((x != x ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

static inline f32 tf_from_f16(f16 x) {
    const u32 rest = x & 0x7fff, rebias = rest >= 0x7c00 ? 0x70000000 : 0x38000000;
    const f32 size = rest < 0x400 ? (f32)rest * 0x1p-24f : TF_BITCAST(u32, f32, (rest << 13) + rebias);
    return x & 0x8000 ? -size : size;
}

/* It takes a double, since going through a float would round twice. */
static inline f16 tf_to_f16(f64 x) {
    const f64 size = fabs(x);
    const u64 bits = TF_BITCAST(f64, u64, size), half = (u64)1 << 41;
    const u64 rest = x != x           ? 0x7e00
                     : size >= 65520  ? 0x7c00
                     : size < 0x1p-14 ? (u64)rint(size * 0x1p24)
                                      : ((bits + half - 1 + (bits >> 42 & 1)) >> 42) - (1008 << 10);
    return (f16)(rest | (TF_BITCAST(f64, u64, x) >> 48 & 0x8000));
}

static inline f64 tf_sigmoid(f64 x) { return x < 0 ? exp(x) / (1 + exp(x)) : 1 / (1 + exp(-x)); }
static inline f32 tf_sigmoidf(f32 x) { return (f32)tf_sigmoid(x); }

#endif
