/* The thread pool. Define TENFOLD_NO_THREADS where there are no threads.

   Each worker starts on its own contiguous share of the tasks, so that successive kernels find
   their data in that core's cache, and then takes from the others' shares. The caller waits only
   for workers that have joined the job, so one that the system has not scheduled delays nobody. */
#define TF_NEEDS_THREADS
#include "tenfold_platform.h"

static void run_alone(tenfold_task *task, void *context, int64_t count) {
    for (int64_t index = 0; index < count; index++) task(context, index, 0);
}

#ifndef TF_HAS_THREADS

void *TF_NAME(pool_create)(int threads) { return (void)threads, NULL; }
void TF_NAME(pool_destroy)(void *pool) { (void)pool; }

void TF_NAME(pool_run)(void *pool, tenfold_task *task, void *context, int64_t count) {
    (void)pool;
    run_alone(task, context, count);
}

#else

#include <stdatomic.h>

enum { LINE = 128, SPIN_NANOSECONDS = 1000000, POLLS_PER_YIELD = 256 };

/* `state` holds the number of the job, whether workers may still join it, and how many are in. */
#define JOB ((uint64_t)1 << 32)
#define OPEN ((uint64_t)1 << 31)
#define JOINED (OPEN - 1)

typedef struct pool pool;

typedef struct {
    _Alignas(LINE) _Atomic int64_t next;
    int64_t end;
    pool *owner;
    tf_thread thread;
} share;

typedef struct {
    atomic_int sleepers;
    tf_condition condition;
} event;

struct pool {
    _Atomic uint64_t state;
    tenfold_task *task;
    void *context;
    int threads;
    atomic_int stopping;
    _Alignas(LINE) atomic_flag busy;
    event started, finished;
    tf_mutex lock;
    share shares[];
};

typedef int predicate(uint64_t state, uint64_t job);
static int is_another_job(uint64_t state, uint64_t job) { return state / JOB != job; }
static int is_deserted(uint64_t state, uint64_t job) { return (void)job, !(state & JOINED); }

/* Spins briefly, giving way to threads that have work, and then sleeps. */
static inline uint64_t await(pool *p, event *e, predicate *holds, uint64_t job) {
    uint64_t state;
    for (int64_t deadline = 0; !deadline || tf_nanoseconds() < deadline; tf_yield()) {
        for (int poll = 0; poll < POLLS_PER_YIELD; poll++, tf_relax())
            if (holds(state = p->state, job)) return state;
        if (!deadline) deadline = tf_nanoseconds() + SPIN_NANOSECONDS;
    }
    tf_lock(&p->lock);
    e->sleepers++;
    while (!holds(state = p->state, job)) tf_sleep(&e->condition, &p->lock);
    e->sleepers--;
    tf_unlock(&p->lock);
    return state;
}

static void announce(pool *p, event *e) {
    if (!e->sleepers) return;
    /* Whoever counted itself a sleeper holds the lock until it really sleeps. */
    tf_lock(&p->lock);
    tf_unlock(&p->lock);
    tf_wake_all(&e->condition);
}

static void do_tasks(pool *p, int worker) {
    for (int turn = 0; turn < p->threads; turn++) {
        share *s = &p->shares[(worker + turn) % p->threads];
        for (int64_t index; s->next < s->end && (index = s->next++) < s->end;)
            p->task(p->context, index, worker);
    }
}

static TF_THREAD_FUNCTION(work, own) {
    pool *p = ((share *)own)->owner;
    const int worker = (int)((share *)own - p->shares);
    for (uint64_t state = 0; !p->stopping;) {
        state = await(p, &p->started, is_another_job, state / JOB);
        while (state & OPEN && !atomic_compare_exchange_weak(&p->state, &state, state + 1)) continue;
        if (!(state & OPEN)) continue;
        do_tasks(p, worker);
        if (!(--p->state & (OPEN | JOINED))) announce(p, &p->finished);
    }
    return 0;
}

void TF_NAME(pool_run)(void *handle, tenfold_task *task, void *context, int64_t count) {
    pool *p = handle;
    /* A run that finds the pool in use by another does its own work. */
    if (!p || atomic_flag_test_and_set(&p->busy)) {
        run_alone(task, context, count);
        return;
    }
    const int64_t each = count / p->threads, spare = count % p->threads;
    for (int64_t worker = 0, start = 0; worker < p->threads; worker++) {
        atomic_store_explicit(&p->shares[worker].next, start, memory_order_relaxed);
        p->shares[worker].end = start += each + (worker < spare);
    }
    p->task = task;
    p->context = context;
    p->state += JOB + OPEN;
    announce(p, &p->started);
    do_tasks(p, 0);
    if ((p->state -= OPEN) & JOINED) await(p, &p->finished, is_deserted, 0);
    atomic_flag_clear(&p->busy);
}

void *TF_NAME(pool_create)(int threads) {
    if (threads < 1 || threads > 4096) return NULL;
    pool *p = tf_aligned_alloc(LINE, sizeof(pool) + (size_t)threads * sizeof(share));
    if (!p) return NULL;
    atomic_init(&p->state, 0);
    atomic_init(&p->stopping, 0);
    atomic_init(&p->started.sleepers, 0);
    atomic_init(&p->finished.sleepers, 0);
    atomic_flag_clear(&p->busy);
    tf_mutex_init(&p->lock);
    tf_condition_init(&p->started.condition);
    tf_condition_init(&p->finished.condition);

    /* If the system refuses a thread, the pool makes do with those that it has. */
    for (p->threads = 1; p->threads < threads; p->threads++) {
        share *s = &p->shares[p->threads];
        s->owner = p;
        if (!tf_thread_start(&s->thread, work, s)) break;
    }
    return p;
}

void TF_NAME(pool_destroy)(void *handle) {
    pool *p = handle;
    if (!p) return;
    p->stopping = 1;
    p->state += JOB;
    announce(p, &p->started);
    for (int worker = 1; worker < p->threads; worker++) tf_thread_join(p->shares[worker].thread);
    tf_condition_destroy(&p->started.condition);
    tf_condition_destroy(&p->finished.condition);
    tf_mutex_destroy(&p->lock);
    tf_aligned_free(p);
}

#endif
