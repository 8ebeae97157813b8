/* Only in the libraries that Python loads: turns Ctrl-C into the flag that cancels a run. Python's
   own handler merely notes the signal for later, and is called too. */
#define _XOPEN_SOURCE 700
#include <signal.h>
#include <stddef.h>

volatile int tf_interrupted;
static void (*volatile earlier)(int);

static void interrupt(int number) {
    tf_interrupted = 1;
    earlier(number);
}

/* A program may have set another handler since the last run. */
void tf_catch_interrupts(void) {
    struct sigaction action;
    if (sigaction(SIGINT, NULL, &action) || action.sa_flags & SA_SIGINFO) return;
    void (*const handler)(int) = action.sa_handler;
    if (handler == interrupt || handler == SIG_IGN || handler == SIG_DFL) return;
    earlier = handler;
    action.sa_handler = interrupt;
    sigaction(SIGINT, &action, NULL);
}
