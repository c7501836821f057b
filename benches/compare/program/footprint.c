/* What a rank costs besides time. */
#include "payload.h"
#include <stdio.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

/* The share of a core that rank 0, with all its threads, uses while it waits for a late message. */
double waiting_share(size_t seconds) {
    MPI_Barrier(WORLD);
    double start = now();
    clock_t used = clock();
    if (rank == 1) sleep(seconds);
    signal_from(1, WORLD);
    return rank == 0 ? (double)(clock() - used) / CLOCKS_PER_SEC / (now() - start) : 0;
}

long page_faults(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_minflt;
}

double resident_bytes(void) {
    long pages;
    FILE *file = fopen("/proc/self/statm", "r");
    if (!file || fscanf(file, "%*d %ld", &pages) != 1) fail("cannot read /proc/self/statm");
    fclose(file);
    return (double)pages * sysconf(_SC_PAGESIZE);
}
