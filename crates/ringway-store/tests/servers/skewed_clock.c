/* Preloaded into a server, it sets the time of day off by SKEW_SECONDS. */
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <unistd.h>

int gettimeofday(struct timeval *now, void *zone) {
    const char *skew = getenv("SKEW_SECONDS");
    long outcome = syscall(SYS_gettimeofday, now, zone);
    now->tv_sec += skew ? atol(skew) : 0;
    return outcome;
}
