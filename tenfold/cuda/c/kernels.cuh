/* What the generated kernels stand on. It includes nothing, so NVRTC needs no headers. */
#pragma nv_diag_suppress 177, 186, 514, 550 /* Values may be unused, and comparisons decided. */

typedef long int64_t;
typedef unsigned char i1, u8;
typedef signed char i8;
typedef short i16;
typedef unsigned short u16, f16, bf16;
typedef int i32;
typedef unsigned u32;
typedef long i64;
typedef unsigned long u64;
typedef float f32;
typedef double f64;

#ifndef INFINITY
#define INFINITY __int_as_float(0x7f800000)
#endif
#ifndef NAN
#define NAN __int_as_float(0x7fc00000)
#endif
#ifndef INT64_MIN
#define INT64_MIN (-0x7fffffffffffffff - 1)
#endif

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define TF_HOPPER 1
#else
#define TF_HOPPER 0
#endif

#define TF_KERNEL(...) extern "C" __global__ void __launch_bounds__(__VA_ARGS__)
#define TF_INLINE static __device__ __forceinline__
#define TF_UNROLLED _Pragma("unroll")
#define TF_ROLLED _Pragma("unroll 1")

/* A failed check leaves its number, unless one of an earlier call has. The host reads it later. */
#define TF_CHECKS u32 *tf_fault, u64 tf_call
#define TF_FAULT(reason) atomicMin(tf_fault, (u32)tf_call << 16 | reason)

extern __shared__ __align__(1024) char tf_shared[];
#define TF_SHARED(type, offset) (type *)(tf_shared + offset)

/* A kernel may start while the one before it still runs. Until this call it touches only weights. */
TF_INLINE void tf_follow() {
#if TF_HOPPER
    asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

/* A barrier for a block's own threads, without a pipeline's feeders. */
template <int THREADS> TF_INLINE void tf_meet() { asm volatile("bar.sync 1, %0;" ::"n"(THREADS) : "memory"); }

/* loop.arrive. The counter wraps to 0 for the next launch. */
template <int THREADS> TF_INLINE bool tf_arrive(u32 *counter, u32 members) {
    u32 before = ~0u, is_last;
    tf_meet<THREADS>();
    if (threadIdx.x == 0)
        asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;" : "=r"(before) : "l"(counter), "r"(members - 1) : "memory");
    asm volatile("{.reg .pred p; setp.eq.u32 p, %1, %2; bar.red.or.pred p, 1, %3, p; selp.u32 %0, 1, 0, p;}"
                 : "=r"(is_last) : "r"(before), "r"(members - 1), "n"(THREADS) : "memory");
    return is_last;
}

template <class To, class From> TF_INLINE To tf_bitcast(From x) {
    To y;
    memcpy(&y, &x, sizeof y);
    return y;
}
#define TF_BITCAST(from, to, x) tf_bitcast<to, from>(x)

/* Vectors */

template <class T, int N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) tf_vector {
    static constexpr int lanes = N;
    T lane[N];
    __device__ T &operator[](int i) { return lane[i]; }
    __device__ T operator[](int i) const { return lane[i]; }
};

#define TF_EACH(lanes) TF_UNROLLED for (int tf_l = 0; tf_l < lanes; tf_l++)

/* Declares a vector, from an expression for its lane `tf_l`. */
#define TF_LANES(type, name, ...) \
    type name;                    \
    TF_EACH(type::lanes) name[tf_l] = (__VA_ARGS__)

/* A load, or else zeros. It has no branch, so that several can be under way at once. */
template <class T> TF_INLINE T tf_load_if(const T *address, u32 holds) {
    if constexpr (sizeof(T) == 1 || sizeof(T) > 16) {
        return holds ? *address : T{};
    } else if constexpr (sizeof(T) == 2) {
        u16 half = 0;
        asm volatile("{.reg .pred p; setp.ne.u32 p, %2, 0; @p ld.b16 %0, [%1];}" : "+h"(half) : "l"(address), "r"(holds) : "memory");
        return tf_bitcast<T>(half);
    } else {
        u32 words[4] = {};
#define TF_LOAD(instruction)                                                                  \
    asm volatile("{.reg .pred p; setp.ne.u32 p, %5, 0; @p ld." instruction ", [%4];}"         \
                 : "+r"(words[0]), "+r"(words[1]), "+r"(words[2]), "+r"(words[3]) : "l"(address), "r"(holds) : "memory")
        if constexpr (sizeof(T) == 16) TF_LOAD("v4.b32 {%0, %1, %2, %3}");
        else if constexpr (sizeof(T) == 8) TF_LOAD("v2.b32 {%0, %1}");
        else TF_LOAD("b32 %0");
        T value;
        memcpy(&value, words, sizeof value);
        return value;
    }
}

/* loop.across: a butterfly within each warp, and then the warps' totals through shared memory. */
template <int MEMBERS, int STRIDE, class T, class Combine>
TF_INLINE T tf_across(T x, Combine combine) {
    constexpr int SPAN = MEMBERS * STRIDE, APART = STRIDE > 32 ? STRIDE : 32;
#pragma unroll
    for (int step = (SPAN < 32 ? SPAN : 32) / 2; step >= STRIDE; step /= 2)
        x = combine(x, (T)__shfl_xor_sync(~0u, +x, step));
    if constexpr (SPAN > 32) {
        constexpr int KEPT = STRIDE < 32 ? STRIDE : 32; /* A warp has this many totals. */
        __shared__ T totals[32 * KEPT];
        const u32 lane = threadIdx.x % 32, first = threadIdx.x / SPAN * SPAN + threadIdx.x % APART;
        __syncthreads();
        if (lane < KEPT) totals[threadIdx.x / 32 * KEPT + lane] = x;
        __syncthreads();
        x = totals[first / 32 * KEPT + lane % KEPT];
#pragma unroll
        for (int other = APART; other < SPAN; other += APART)
            x = combine(x, totals[(first + other) / 32 * KEPT + lane % KEPT]);
    }
    return x;
}

/* Indices */

template <class A, class B> TF_INLINE auto tf_min(A a, B b) { return a < b ? a : b; }
template <class A, class B> TF_INLINE auto tf_max(A a, B b) { return a > b ? a : b; }
TF_INLINE i64 tf_broadcast(i64 a, i64 b) { return a == 1 ? b : a; }

/* CUDA's own division in 64 bits is a call, for which a kernel with many sums spills registers.
   Each step here stays below the quotient, and gains about 20 bits of it. */
TF_INLINE u64 tf_long_quotient(u64 a, u64 b) {
    const f32 inverse = __fdividef(1 - 0x1p-20f, (f32)b);
    u64 quotient = 0;
    TF_ROLLED for (u64 step; a >= b; a -= step * b) quotient += step = tf_max((u64)((f32)a * inverse), 1u);
    return quotient;
}

/* Of nonnegative numbers. Most are small, and a division in 32 bits is several times as quick. */
template <class A, class B> TF_INLINE A tf_quotient(A a, B b) {
    if (b == 0) return 0;
    if (sizeof a > 4 && (i64)a >> 32) return tf_long_quotient(a, b);
    return (i64)b >> 32 ? 0 : (u32)a / (u32)b;
}

TF_INLINE i64 tf_floordiv(i64 a, i64 b) {
    if (b < 0) a = -a, b = -b;
    return a < 0 ? -tf_quotient(b - 1 - a, b) : tf_quotient(a, b);
}

/* Integers */

template <class T> TF_INLINE T tf_div_i(T a, T b) { return b == -1 ? (T)(0 - (u64)a) : b ? a / b : 0; }
template <class T> TF_INLINE T tf_div_u(T a, T b) { return b ? a / b : 0; }
template <class T> TF_INLINE T tf_rem_i(T a, T b) { return b && b != -1 ? a % b : 0; }
template <class T> TF_INLINE T tf_rem_u(T a, T b) { return b ? a % b : 0; }
template <class T> TF_INLINE bool tf_is_shift(T n) { return n >= 0 && n < 8 * (int)sizeof n; }
template <class T> TF_INLINE T tf_shl_u(T a, T n) { return tf_is_shift(n) ? (T)((u64)a << n) : 0; }
template <class T> TF_INLINE T tf_shl_i(T a, T n) { return tf_shl_u(a, n); }
template <class T> TF_INLINE T tf_shr_u(T a, T n) { return tf_is_shift(n) ? a >> n : 0; }
template <class T> TF_INLINE T tf_shr_i(T a, T n) { return tf_is_shift(n) ? a >> n : -(a < 0); }

/* Conversions */

template <class T> TF_INLINE i64 tf_saturate_i(T x, i64 high) {
    if (x != x) return 0;
    return x >= (T)high ? high : x <= (T)(-high - 1) ? -high - 1 : high >> 31 ? (i64)x : (i32)x;
}

template <class T> TF_INLINE u64 tf_saturate_u(T x, u64 high) {
    return x >= (T)high ? high : !(x > 0) ? 0 : high >> 32 ? (u64)x : (u32)x;
}

TF_INLINE i64 tf_scale(i64 size, f32 factor) {
    return tf_saturate_i(floorf((f32)size * factor), 0x3fffffffffffffff);
}

#define TF_CONVERSION(To, name, From, instruction, to, from) \
    TF_INLINE To name(From x) {                              \
        To y;                                                \
        asm(instruction " %0, %1;" : to(y) : from(x));       \
        return y;                                            \
    }
TF_CONVERSION(f32, tf_from_f16, f16, "cvt.f32.f16", "=f", "h")
TF_CONVERSION(f16, tf_to_f16, f32, "cvt.rn.f16.f32", "=h", "f")
TF_CONVERSION(f16, tf_to_f16, f64, "cvt.rn.f16.f64", "=h", "d")
TF_CONVERSION(bf16, tf_to_bf16, f32, "cvt.rn.bf16.f32", "=h", "f")
TF_INLINE f32 tf_from_bf16(bf16 x) { return __uint_as_float((u32)x << 16); }

/* The exponential of a negative number cannot overflow, and keeps the digits of a tiny result. */
template <class T> TF_INLINE T tf_sigmoid(T x) {
    const T small = exp(-fabs(x));
    return (x < 0 ? small : 1) / (1 + small);
}
#define tf_sigmoidf tf_sigmoid
