/* Contiguous point-to-point messages. */
#include "payload.h"
#include <pthread.h>

enum { MAX_WINDOW = 64 };

static inline void pass_message(int sender, size_t bytes) {
    if (rank == sender) {
        fill(outgoing, bytes, ++serial);
        if (ring_chunk) ring_exchange(outgoing, bytes, NULL, 0);
        else MPI_Send(outgoing, bytes, MPI_BYTE, peer, 0, WORLD);
    } else {
        if (ring_chunk) ring_exchange(NULL, 0, incoming, bytes);
        else MPI_Recv(incoming, bytes, MPI_BYTE, peer, 0, WORLD, MPI_STATUS_IGNORE);
        check(incoming, bytes, ++serial);
    }
}

static long latency(size_t bytes, long repeats) {
    for (long i = 0; i < repeats; i++) {
        pass_message(0, bytes);
        pass_message(1, bytes);
    }
    return 2 * repeats;
}

static long stream(size_t bytes, long repeats) {
    for (long i = 0; i < repeats; i++) pass_message(0, bytes);
    pass_message(1, 1);
    return repeats;
}

/* Each rank swaps a face with both of its neighbours on a circle. */
static long halo(size_t bytes, long repeats) {
    size_t slot = round_up(bytes, LINE);
    int neighbours[2] = {(rank + ranks - 1) % ranks, (rank + 1) % ranks};
    MPI_Request requests[4];
    for (long i = 0; i < repeats; i++) {
        serial += 2 * ranks;
        for (int way = 0; way < 2; way++) fill(outgoing + way * slot, bytes, serial + 2 * rank + way);
        if (ring_chunk) {
            ring_exchange(outgoing, slot + bytes, incoming, slot + bytes); /* both faces, with no wait between */
        } else {
            for (int way = 0; way < 2; way++)
                MPI_Irecv(incoming + way * slot, bytes, MPI_BYTE, neighbours[!way], way, WORLD, &requests[way]);
            for (int way = 0; way < 2; way++)
                MPI_Isend(outgoing + way * slot, bytes, MPI_BYTE, neighbours[way], way, WORLD, &requests[2 + way]);
            MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
        }
        for (int way = 0; way < 2; way++) check(incoming + way * slot, bytes, serial + 2 * neighbours[!way] + way);
    }
    return repeats;
}

/* One thread's windows of nonblocking messages, each window acknowledged. */
struct lane {
    int thread;
    MPI_Comm comm;
    size_t bytes;
    long repeats;
};

static int window_of(size_t bytes) {
    int window = MAX_WINDOW;
    while (window > 1 && window * round_up(bytes, LINE) > WINDOW_BYTES / 2) window /= 2;
    return window;
}

static long run_lane(struct lane lane) {
    size_t bytes = lane.bytes, slot = round_up(bytes, LINE);
    int window = window_of(bytes);
    char *buffer = (rank == 0 ? outgoing : incoming) + lane.thread * window * slot;
    MPI_Request requests[MAX_WINDOW];
    for (long i = 0, first = serial + lane.thread; i < lane.repeats; i++, first += window) {
        for (int m = 0; m < window; m++) {
            char *message = buffer + m * slot;
            if (rank == 0) fill(message, bytes, first + m);
            if (rank == 0) MPI_Isend(message, bytes, MPI_BYTE, peer, 0, lane.comm, &requests[m]);
            else MPI_Irecv(message, bytes, MPI_BYTE, peer, 0, lane.comm, &requests[m]);
        }
        MPI_Waitall(window, requests, MPI_STATUSES_IGNORE);
        if (rank == 1)
            for (int m = 0; m < window; m++) check(buffer + m * slot, bytes, first + m);
        signal_from(1, lane.comm);
    }
    return window * lane.repeats;
}

static long rate(size_t bytes, long repeats) {
    serial++;
    return run_lane((struct lane){0, WORLD, bytes, repeats});
}

/* A communicator for each thread is what lets the libraries keep threads apart. */
static MPI_Comm lane_comms[2];

static void open_lanes(size_t bytes) {
    (void)bytes;
    int level;
    MPI_Query_thread(&level);
    if (level != MPI_THREAD_MULTIPLE) fail("this workload needs MPI_THREAD_MULTIPLE: pass -t");
    for (int thread = 0; thread < 2; thread++) MPI_Comm_dup(WORLD, &lane_comms[thread]);
}

static void close_lanes(void) {
    for (int thread = 0; thread < 2; thread++) MPI_Comm_free(&lane_comms[thread]);
}

static void *second_thread(void *lane) {
    pin_thread(1);
    run_lane(*(struct lane *)lane);
    return NULL;
}

static long rate_threads(size_t bytes, long repeats) {
    serial++;
    pthread_t second;
    struct lane lane = {1, lane_comms[1], bytes, repeats};
    if (pthread_create(&second, NULL, second_thread, &lane)) fail("cannot start a thread");
    long each = run_lane((struct lane){0, lane_comms[0], bytes, repeats});
    pthread_join(second, NULL);
    return 2 * each;
}

const struct workload messages[] = {
    {"latency", .run = latency},
    {"stream", .run = stream},
    {"halo", .run = halo},
    {"rate", .run = rate},
    {"rate-threads", rate_threads, open_lanes, close_lanes},
    {0},
};
