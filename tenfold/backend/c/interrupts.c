/* Only in the libraries that Python loads: turns Ctrl-C into the flag that cancels a run. Python's
   own handler merely notes the signal for later, and is called too.

   The handler is set only for the time of a run. One that stayed would be called by the next
   handler that chains, and the next run would chain to that one in turn: a circle. */
#define _XOPEN_SOURCE 700
#include <signal.h>
#include <stddef.h>

volatile int tf_interrupted;
static int is_set;
static struct sigaction earlier;
/* A handler that was set during a run, and may therefore call ours. */
static void (*later)(int);

static void interrupt(int number, siginfo_t *info, void *context) {
    tf_interrupted = 1;
    if (earlier.sa_flags & SA_SIGINFO)
        earlier.sa_sigaction(number, info, context);
    else
        earlier.sa_handler(number);
}

void tf_catch_interrupts(void) {
    struct sigaction action;
    if (sigaction(SIGINT, NULL, &action) || action.sa_sigaction == interrupt) return;
    void (*const handler)(int) = action.sa_handler;
    if (handler == SIG_IGN || handler == SIG_DFL || handler == later) return;
    earlier = action;
    action.sa_sigaction = interrupt;
    action.sa_flags |= SA_SIGINFO;
    is_set = !sigaction(SIGINT, &action, NULL);
}

void tf_release_interrupts(void) {
    struct sigaction found;
    if (!is_set) return;
    is_set = 0;
    if (sigaction(SIGINT, &earlier, &found) || found.sa_sigaction == interrupt) return;
    sigaction(SIGINT, &found, NULL);
    if (found.sa_handler != earlier.sa_handler) later = found.sa_handler;
}
