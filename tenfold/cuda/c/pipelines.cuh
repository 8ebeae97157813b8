/* loop.pipeline, loop.fetch and loop.multiply: the copies, barriers and matrix instructions behind them. */
#include "kernels.cuh"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define TF_HOPPER 1
#else
#define TF_HOPPER 0
#endif

TF_INLINE u32 tf_address(const void *shared) { return (u32)__cvta_generic_to_shared(shared); }

/* A stage has rows of 128 bytes, and chunk c of 16 bytes in row r lies at c ^ (r % 8). So rows and
   columns alike spread over all banks. */
TF_INLINE u32 tf_swizzled(u32 offset) { return offset ^ (offset >> 3 & 0x70); }

/* A ring of stages. Each has two barriers: one opens when it is full, and one when it is free again. */
template <int DEPTH, int BYTES> struct tf_pipeline {
    char *stages;
    u32 slot = 0, lap = 0;

    /* The swizzle is a function of the address, so stages start at multiples of 1,024. */
    __device__ tf_pipeline(int feeders, int warps) : stages(tf_shared + (-tf_address(tf_shared) & 1023)) {
        if (threadIdx.x < DEPTH) {
            const u32 own = full() + 16 * threadIdx.x;
            asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(own), "r"(feeders) : "memory");
            asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(own + 8), "r"(warps) : "memory");
            fence();
        }
        __syncthreads();
    }

    __device__ u32 full() const { return tf_address(stages) + DEPTH * BYTES + 16 * slot; }
    __device__ u32 vacant() const { return full() + 8; }

    /* Orders ordinary accesses of shared memory before those of bulk copies and wgmma. */
    static __device__ void fence() {
#if TF_HOPPER
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
    }

    __device__ char *wait(u32 barrier, u32 parity) const {
        asm volatile("{.reg .pred p; again: mbarrier."
#if TF_HOPPER
                     "try_wait"
#else
                     "test_wait"
#endif
                     ".parity.shared.b64 p, [%0], %1; @!p bra again;}" ::"r"(barrier), "r"(parity) : "memory");
        return stages + slot * BYTES;
    }

    static __device__ void arrive(u32 barrier) {
        asm volatile("{.reg .b64 state; mbarrier.arrive.shared.b64 state, [%0];}" ::"r"(barrier) : "memory");
    }

    __device__ void advance() {
        if (++slot == DEPTH) slot = 0, lap ^= 1;
    }

    /* For feeders. A new barrier counts as having passed the lap before the first. */
    __device__ char *claim() const { return wait(vacant(), lap ^ 1); }

    /* Copies bytes that are swizzled already. All feeders call it. */
    template <int SIZE, int FEEDERS> __device__ void fetch_packed(void *to, const void *from, int feeder) const {
#if TF_HOPPER
        if (feeder != 0) return;
        asm volatile("mbarrier.expect_tx.relaxed.cta.shared::cta.b64 [%0], %1;" ::"r"(full()), "n"(SIZE) : "memory");
        asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                     ::"r"(tf_address(to)), "l"(from), "n"(SIZE), "r"(full()) : "memory");
#else
#pragma unroll
        for (int first = 0; first < SIZE; first += 16 * FEEDERS)
            if (const int at = first + 16 * feeder; at < SIZE)
                asm volatile("cp.async.cg.shared.global [%0], [%1], 16;"
                             ::"r"(tf_address(to) + at), "l"((const char *)from + at) : "memory");
#endif
    }

    /* The stage is full once each feeder's copies have landed, and what it has STORED itself. */
    template <bool STORED> __device__ void commit() {
        if (STORED) {
            asm volatile("cp.async.mbarrier.arrive.shared.b64 [%0];" ::"r"(full()) : "memory");
            fence();
            arrive(full());
        } else {
            asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(full()) : "memory");
        }
        advance();
    }

    static __device__ void drain() { asm volatile("cp.async.wait_all;" ::: "memory"); }

    /* For the block's own threads. */
    __device__ char *await() const { return wait(full(), lap); }

    __device__ void release() {
        __syncwarp();
        if (threadIdx.x % 32 == 0) arrive(vacant());
        advance();
    }
};

/* Copies 4, 8 or 16 bytes, or else writes zeros and reads nothing. */
template <int SIZE> TF_INLINE void tf_fetch(void *to, const void *from, bool is_inside) {
    const u32 address = tf_address(to), read = is_inside ? SIZE : 0;
    if constexpr (SIZE == 16)
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(from), "r"(read) : "memory");
    else
        asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(address), "l"(from), "n"(SIZE), "r"(read) : "memory");
}

/* Four blocks of 8 rows by 16 bytes. Each thread names one row. */
TF_INLINE void tf_ldmatrix(u32 (&r)[4], u32 tile, int row, int chunk) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                 : "r"(tile + 128 * row + 16 * (chunk ^ row % 8)) : "memory");
}

/* A thread's part of the left operand, split in two, for each of the four steps of 8 along its rows. */
struct tf_fragments {
    u32 high[4][4], low[4][4];

    __device__ void set(int step, int i, u32 bits) {
        high[step][i] = (bits + 0x1000) & 0xffffe000; /* The instructions would truncate. */
        low[step][i] = __float_as_uint(__uint_as_float(bits) - __uint_as_float(high[step][i]));
    }

    /* From registers. */
    __device__ tf_fragments(const f32 *own) {
#pragma unroll
        for (int i = 0; i < 16; i++) set(i / 4, i % 4, __float_as_uint(own[i % 2 * 8 + i / 2]));
    }

    /* From a stage. */
    __device__ tf_fragments(u32 tile) {
#pragma unroll
        for (int step = 0; step < 4; step++) {
            u32 bits[4];
            tf_ldmatrix(bits, tile, threadIdx.x / 32 * 16 + threadIdx.x % 16, 2 * step + threadIdx.x / 16 % 2);
#pragma unroll
            for (int i = 0; i < 4; i++) set(step, i, bits[i]);
        }
    }
};

/* Tensor cores truncate as they add. So each product starts from zero, takes its small terms first,
   and joins the sums by an ordinary addition. */

#if TF_HOPPER

/* The instruction lists every accumulator, so the generated code defines it for each width. */
template <int COLUMNS> __device__ void tf_wgmma(f32 *d, const u32 *a, u64 b, u32 accumulate);

TF_INLINE u64 tf_descriptor(u32 tile) { return (tile & 0x3ffff) >> 4 | 1ul << 16 | 64ul << 32 | 1ul << 62; }

/* The empty statements keep the compiler from moving any use of these registers between the fence and
   the wait, where ptxas would let it overwrite the operands of an instruction in flight. */
template <int COLUMNS, int PARTS> TF_INLINE void tf_multiply(f32 *sums, tf_fragments a, u32 b) {
    f32 part[COLUMNS / 2] = {};
#pragma unroll
    for (int i = 0; i < 16; i++) asm volatile("" : "+r"(a.high[i / 4][i % 4]), "+r"(a.low[i / 4][i % 4]));
#pragma unroll
    for (f32 &x : part) asm volatile("" : "+f"(x)::"memory");
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
    for (int step = 0; step < 4; step++) {
        tf_wgmma<COLUMNS>(part, a.low[step], tf_descriptor(b + 32 * step), step);
        if (PARTS == 2) tf_wgmma<COLUMNS>(part, a.high[step], tf_descriptor(b + 128 * COLUMNS + 32 * step), 1);
    }
#pragma unroll
    for (int step = 0; step < 4; step++) tf_wgmma<COLUMNS>(part, a.high[step], tf_descriptor(b + 32 * step), 1);
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
    asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
#pragma unroll
    for (f32 &x : part) asm volatile("" : "+f"(x)::"memory");
#pragma unroll
    for (int i = 0; i < COLUMNS / 2; i++) sums[i / 2 % 2 * (COLUMNS / 4) + i / 4 * 2 + i % 2] += part[i];
}

#else

TF_INLINE void tf_mma(f32 (&d)[4], const u32 (&a)[4], const u32 *b) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

template <int COLUMNS, int PARTS> TF_INLINE void tf_multiply(f32 *sums, const tf_fragments &a, u32 b) {
#pragma unroll
    for (int j = 0; j < COLUMNS / 8; j++) {
        u32 parts[PARTS][2][4]; /* Each load takes two steps. */
#pragma unroll
        for (int i = 0; i < 2 * PARTS; i++)
            tf_ldmatrix(parts[i / 2][i % 2], b + i / 2 * 128 * COLUMNS, 8 * j + threadIdx.x % 8, i % 2 * 4 + threadIdx.x / 8 % 4);
        f32 part[4] = {};
#pragma unroll
        for (int step = 0; step < 4; step++) {
            tf_mma(part, a.low[step], &parts[0][step / 2][step % 2 * 2]);
            if (PARTS == 2) tf_mma(part, a.high[step], &parts[PARTS - 1][step / 2][step % 2 * 2]);
        }
#pragma unroll
        for (int step = 0; step < 4; step++) tf_mma(part, a.high[step], &parts[0][step / 2][step % 2 * 2]);
#pragma unroll
        for (int i = 0; i < 4; i++) sums[i / 2 * (COLUMNS / 4) + 2 * j + i % 2] += part[i];
    }
}

#endif
