/* Sets up the calls of libraries, makes them, and tears them down. */
#include <stdlib.h>
#include <string.h>

#include "runtime.h"

/* What one call, or one library, has set up. The newest comes first, so a library goes last. */
typedef struct slot {
    struct slot *next;
    const tf_extern *code;
    int is_set_up;
    tenfold_call call;
    int64_t sizes[];
} slot;

static void tear_down(slot *s) {
    if (s->is_set_up) s->code->teardown(&s->call);
    s->is_set_up = 0;
    s->call.state = NULL;
}

static void release(void *first) {
    for (slot *s = first, *next; s; s = next) {
        next = s->next;
        tear_down(s);
        free(s);
    }
}

static slot *slot_of(tf_run *run, const tf_extern *code) {
    tenfold_handles *handles = run->options.handles;
    slot *s = handles->release == release ? handles->state : NULL;
    if (!s || s->call.weights != run->weights || s->call.threads != run->options.threads)
        TF_NAME(release)(handles);
    for (s = handles->state; s; s = s->next)
        if (s->code == code) return s;
    if (!(s = calloc(1, sizeof *s + code->size_count * sizeof *s->sizes))) {
        tf_fail(run, TENFOLD_LIBRARY_FAILED, "%s: out of memory", code->failure);
        return NULL;
    }
    s->next = handles->state;
    s->code = code;
    s->call.weights = run->weights;
    s->call.threads = run->options.threads;
    s->call.sizes = s->sizes;
    *handles = (tenfold_handles){s, release};
    return s;
}

/* After a failure the next run starts afresh. */
static int succeeded(tf_run *run, slot *s, int status) {
    char *message = s->call.message;
    if (status) {
        message[sizeof s->call.message - 1] = '\0';
        tf_fail(run, TENFOLD_LIBRARY_FAILED, "%s with status %d%s%s", s->code->failure, status,
                *message ? ": " : "", message);
        tear_down(s);
    }
    *message = '\0';
    return !status;
}

static slot *set_up(tf_run *run, const tf_extern *code, const int64_t *sizes, void *library) {
    const size_t bytes = code->size_count * sizeof *sizes;
    slot *s = slot_of(run, code);
    if (!s || (s->is_set_up && memcmp(s->sizes, sizes, bytes) == 0)) return s;
    tear_down(s);
    memcpy(s->sizes, sizes, bytes);
    s->call.library = library;
    s->is_set_up = 1;
    return succeeded(run, s, code->setup(&s->call)) ? s : NULL;
}

void tf_call_extern(tf_run *run, const tf_extern *code, const int64_t *sizes, void *const *tensors) {
    slot *s = set_up(run, code->library, sizes, NULL);
    if (s) s = set_up(run, code, sizes, s->call.library);
    if (s) succeeded(run, s, code->run(&s->call, tensors));
}
