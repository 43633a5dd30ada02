/* Preloaded into a process, makes the engine's CPU back end SLOWER times slower, for stock and Packtrain alike.
   It goes by processor time, so that a neighbour on the same core uses up the pause instead of adding to it. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <time.h>

enum { BILLION = 1000000000 };

static long long now(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return (long long) time.tv_sec * BILLION + time.tv_nsec;
}

int ggml_graph_compute(void * graph, void * plan) {
    static int (*real)(void *, void *);
    if (!real) {
        /* The caller is in the library that has the real one. Python loads that privately, so RTLD_NEXT fails. */
        Dl_info caller;
        dladdr(__builtin_return_address(0), &caller);
        real = dlsym(dlopen(caller.dli_fname, RTLD_NOW | RTLD_NOLOAD), "ggml_graph_compute");
    }
    long long start = now(CLOCK_MONOTONIC), used = now(CLOCK_THREAD_CPUTIME_ID);
    int status = real(graph, plan);
    long long end = start + atoi(getenv("SLOWER")) * (now(CLOCK_THREAD_CPUTIME_ID) - used);
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &(struct timespec) { end / BILLION, end % BILLION }, NULL);
    return status;
}
