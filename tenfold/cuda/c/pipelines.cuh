/* loop.pipeline, loop.fetch and loop.multiply: the copies, barriers and matrix instructions behind them. */
#include "kernels.cuh"

TF_INLINE u32 tf_address(const void *shared) { return (u32)__cvta_generic_to_shared(shared); }

/* A stage has rows of 128 bytes, and chunk c of 16 bytes in row r lies at c ^ (r % 8). So rows and
   columns alike spread over all banks. */
TF_INLINE u32 tf_swizzled(u32 offset) { return offset ^ (offset >> 3 & 0x70); }

/* A ring of stages. Each has two barriers: one opens when it is full, and one when it is free again. */
template <int DEPTH, int BYTES> struct tf_pipeline {
    char *stages;
    u32 slot = 0, lap = 0;
    /* The thread's group of 128. The shuffle tells ptxas that all lanes have the same. */
    const u32 group = __shfl_sync(~0u, threadIdx.x / 128, 0);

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

/* The bits from n on. */
TF_INLINE u32 tf_from(u32 n) { return ~0u << n; }

/* Copies 4, 8 or 16 bytes, or else writes zeros and reads nothing. */
template <int SIZE> TF_INLINE void tf_fetch(void *to, const void *from, bool is_inside) {
    const u32 address = tf_address(to), read = is_inside ? SIZE : 0;
    if constexpr (SIZE == 16)
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(from), "r"(read) : "memory");
    else
        asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(address), "l"(from), "n"(SIZE), "r"(read) : "memory");
}

/* Wide tiles take registers from the feeders. With 384 threads, each starts with 168. */
template <int LEFT> TF_INLINE void tf_give_registers() { asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(LEFT)); }
template <int LEFT> TF_INLINE void tf_take_registers() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"((3 * 168 - LEFT) / 2));
}

/* Four blocks of 8 rows by 16 bytes. Each thread names one row. */
template <bool TRANSPOSED = false> TF_INLINE void tf_ldmatrix(u32 (&r)[4], u32 tile, u32 row, u32 chunk) {
    const u32 address = tile + 128 * row + 16 * (chunk ^ row % 8);
    if constexpr (TRANSPOSED)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(address) : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(address) : "memory");
}

/* A tile of the left operand in a stage. */
template <class T> struct tf_tile {
    u32 address, bytes, group;

    /* The thread's part of one of the four steps along its rows. Word i is of row i % 2. */
    __device__ void load(u32 (&words)[4], int step) const {
        tf_ldmatrix(words, address, threadIdx.x / 32 * 16 + threadIdx.x % 16, 2 * step + threadIdx.x / 16 % 2);
    }
};

/* A thread's part of the left operand, ready to meet a tile of type B. Only TF32 has `low` parts. */
template <class B> struct tf_fragments {
    static constexpr int EACH = 32 / sizeof(B); /* The thread's elements of a row. */
    u32 high[4][4], low[4][4];

    __device__ tf_fragments(const f32 *own) { set(own); }

    template <class A> __device__ tf_fragments(tf_tile<A> tile) {
        if constexpr (sizeof(A) < 4) {
            TF_UNROLLED for (int step = 0; step < 4; step++) tile.load(high[step], step);
        } else {
            f32 own[2 * EACH];
            TF_UNROLLED for (int step = 0; step < EACH / 2; step++) {
                u32 words[4];
                tf_tile<A>{tile.address + step / 4 * tile.bytes}.load(words, step % 4);
                TF_EACH(4) own[tf_l % 2 * EACH + 2 * step + tf_l / 2] = __uint_as_float(words[tf_l]);
            }
            set(own);
        }
    }

    __device__ void set(const f32 *own) {
        TF_UNROLLED for (int i = 0; i < 16; i++) {
            const f32 *x = own + i % 2 * EACH + i / 2 * (EACH / 8);
            u32 &word = high[i / 4][i % 4];
            if constexpr (sizeof(B) == 2) {
                asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(x[0]), "f"(x[1]));
            } else {
                word = (__float_as_uint(*x) + 0x1000) & 0xffffe000; /* The instructions would truncate. */
                low[i / 4][i % 4] = __float_as_uint(*x - __uint_as_float(word));
            }
        }
    }
};

/* Tensor cores truncate as they add. So a product in TF32 starts from zero, takes its small terms
   first, and joins the sums by an ordinary addition. */

#define TF_MMA(Sum, constraint, A, shape)                                                               \
    TF_INLINE void tf_mma(A, Sum *d, int next_row, const u32 (&a)[4], const u32 *b) {                   \
        asm("mma.sync.aligned." shape " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
            : constraint(d[0]), constraint(d[1]), constraint(d[next_row]), constraint(d[next_row + 1])  \
            : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));                        \
    }
TF_MMA(f32, "+f", f32, "m16n8k8.row.col.f32.tf32.tf32.f32")
TF_MMA(f32, "+f", f16, "m16n8k16.row.col.f32.f16.f16.f32")
TF_MMA(i32, "+r", i8, "m16n8k32.row.col.s32.s8.s8.s32")
TF_MMA(i32, "+r", u8, "m16n8k32.row.col.s32.u8.s8.s32")

/* With mma.sync. T is the type in which the left operand is multiplied. */
template <class T, int COLUMNS, int PARTS, bool TRANSPOSED, int STEPS, class Sum>
TF_INLINE void tf_multiply_warps(Sum *sums, const tf_fragments<T> &a, u32 b) {
    TF_UNROLLED for (int j = 0; j < COLUMNS / 8; j++) {
        /* Unless it is stopped, ptxas starts the loads of so many columns that it has to spill. */
        if (!TRANSPOSED && j && j % (4 / PARTS) == 0) __syncwarp();
        u32 parts[PARTS][2][4]; /* Each load takes two steps. */
        TF_UNROLLED for (int i = 0; i < 2 * PARTS; i++) {
            const u32 tile = b + i / 2 * 128 * COLUMNS, lane = threadIdx.x % 32;
            if (i % 2 * 2 >= STEPS) continue;
            if constexpr (TRANSPOSED) tf_ldmatrix<true>(parts[0][i], tile, 32 * i + lane, j);
            else tf_ldmatrix(parts[i / 2][i % 2], tile, 8 * j + lane % 8, i % 2 * 4 + lane / 8);
        }
        const auto right = [&](int part, int step) { return &parts[part][step / 2][step % 2 * 2]; };
        if constexpr (sizeof(T) < 4) {
            TF_EACH(STEPS) tf_mma(T(), sums + 2 * j, COLUMNS / 4, a.high[tf_l], right(0, tf_l));
        } else {
            f32 part[4] = {};
            TF_EACH(STEPS) {
                tf_mma(T(), part, 2, a.low[tf_l], right(0, tf_l));
                if (PARTS == 2) tf_mma(T(), part, 2, a.high[tf_l], right(PARTS - 1, tf_l));
            }
            TF_EACH(STEPS) tf_mma(T(), part, 2, a.high[tf_l], right(0, tf_l));
            TF_EACH(4) sums[tf_l / 2 * (COLUMNS / 4) + 2 * j + tf_l % 2] += part[tf_l];
        }
    }
}

/* The instruction lists every accumulator, so the generated code defines tf_wgmma for each form. */
template <class T, int COLUMNS> struct tf_form {};

/* Its low bits count chunks of 16 bytes, so the place in the tile is one addition. */
TF_INLINE u64 tf_descriptor(u32 tile, u32 bytes) {
    return ((tile & 0x3ffff) >> 4 | 1ul << 16 | 64ul << 32 | 1ul << 62) + bytes / 16;
}

/* These keep the compiler from moving any use of the registers between a fence and its wait, where
   ptxas would let it overwrite the operands of an instruction in flight. */
TF_INLINE void tf_pin(f32 &x) { asm volatile("" : "+f"(x)::"memory"); }
TF_INLINE void tf_pin(i32 &x) { asm volatile("" : "+r"(x)::"memory"); }
TF_INLINE void tf_pin(u32 &x) { asm volatile("" : "+r"(x)); }

template <int COLUMNS, class Sum, class Issue> TF_INLINE void tf_issue(Sum *d, Issue issue) {
    TF_EACH(COLUMNS / 2) tf_pin(d[tf_l]);
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
    issue();
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
    asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
    TF_EACH(COLUMNS / 2) tf_pin(d[tf_l]);
}

/* With wgmma, and the left operand in registers. */
template <class T, int COLUMNS, int PARTS, int STEPS>
TF_INLINE void tf_multiply_group(f32 *sums, tf_fragments<T> a, u32 b) {
    const tf_form<T, COLUMNS> form;
    const auto right = [&](int part, int step) { return tf_descriptor(b, part * 128 * COLUMNS + 32 * step); };
    TF_EACH(4 * STEPS) tf_pin(a.high[tf_l / 4][tf_l % 4]);
    if constexpr (sizeof(T) < 4) {
        tf_issue<COLUMNS>(sums, [&] { TF_EACH(STEPS) tf_wgmma(form, sums, a.high[tf_l], right(0, tf_l), 1); });
    } else {
        f32 part[COLUMNS / 2] = {};
        TF_EACH(4 * STEPS) tf_pin(a.low[tf_l / 4][tf_l % 4]);
        tf_issue<COLUMNS>(part, [&] {
            TF_EACH(STEPS) {
                tf_wgmma(form, part, a.low[tf_l], right(0, tf_l), tf_l);
                if (PARTS == 2) tf_wgmma(form, part, a.high[tf_l], right(1, tf_l), 1);
            }
            TF_EACH(STEPS) tf_wgmma(form, part, a.high[tf_l], right(0, tf_l), 1);
        });
        TF_EACH(COLUMNS / 2) sums[tf_l] += part[tf_l];
    }
}

/* loop.multiply, with a left operand of f32: in registers, or a tile. */
template <class T, int COLUMNS, int PARTS = 1, bool TRANSPOSED = false, int STEPS = 4>
TF_INLINE void tf_multiply(f32 *sums, tf_fragments<T> a, u32 b) {
    if constexpr (TF_HOPPER && !TRANSPOSED) tf_multiply_group<T, COLUMNS, PARTS, STEPS>(sums, a, b);
    else tf_multiply_warps<T, COLUMNS, PARTS, TRANSPOSED, STEPS>(sums, a, b);
}

/* loop.multiply, with a tile of halves or bytes, which wgmma reads where it lies. */
template <class T, int COLUMNS, int PARTS = 1, bool TRANSPOSED = false, class Sum>
TF_INLINE void tf_multiply_tiles(Sum *sums, tf_tile<T> a, u32 b) {
    if constexpr (TF_HOPPER && !TRANSPOSED) {
        const u32 own = a.address + a.group * 64 * 128;
        const tf_form<T, COLUMNS> form;
        tf_issue<COLUMNS>(sums, [&] {
            TF_EACH(4) tf_wgmma(form, sums, tf_descriptor(own, 32 * tf_l), tf_descriptor(b, 32 * tf_l), 1);
        });
    } else {
        tf_multiply_warps<T, COLUMNS, PARTS, TRANSPOSED, 4>(sums, a, b);
    }
}
