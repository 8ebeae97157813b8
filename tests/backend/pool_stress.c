/* Two callers share pools of several sizes. The counters are plain, so that a race shows. */
#include <assert.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#include "model.h"

typedef struct {
    int done[100], by_worker[16], dawdle;
} job;

static void task(void *context, int64_t index, int worker) {
    job *j = context;
    j->done[index]++;
    j->by_worker[worker]++;
    if (j->dawdle) usleep(worker ? 3000 : 500);
}

static void *caller(void *pool) {
    for (int round = 0; round < 3000; round++) {
        /* Now and then the workers, and then the caller, have time to fall asleep. */
        job j = {.dawdle = round % 500 == 3};
        if (j.dawdle) usleep(3000);
        const int count = round % 100;
        model_pool_run(pool, task, &j, count);
        for (int index = 0; index < 100; index++) assert(j.done[index] == (index < count));
    }
    return NULL;
}

int main(void) {
    for (int threads = 1; threads <= 16; threads *= 2) {
        model_pool_destroy(model_pool_create(threads));
        void *pool = model_pool_create(threads);
        pthread_t other;
        caller(pool);
        pthread_create(&other, NULL, caller, pool);
        caller(pool);
        pthread_join(other, NULL);
        model_pool_destroy(pool);
    }
    puts("all held");
}
