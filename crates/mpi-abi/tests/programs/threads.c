#include "test.h"

#include <poll.h>
#include <pthread.h>
#include <sched.h>

enum { THREADS = 4, ROUNDS = 50 };
static MPI_Comm comms[THREADS];

/* Threads share the world for messages, and each makes and frees communicators of its own. */
static void *work(void *own) {
    int thread = (MPI_Comm *)own - comms, is_main;
    MPI_Is_thread_main(&is_main);
    CHECK(!is_main);
    EACH(round, ROUNDS) {
        MPI_Comm copy;
        MPI_Request requests[2];
        int out = rank + round, in, sum;
        MPI_Irecv(&in, 1, MPI_INT, left, thread, WORLD, &requests[0]);
        MPI_Issend(&out, 1, MPI_INT, right, thread, WORLD, &requests[1]);
        MPI_Comm_dup(comms[thread], &copy);
        MPI_Allreduce(&thread, &sum, 1, MPI_INT, MPI_SUM, copy);
        MPI_Comm_free(&copy);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        CHECK(in == left + round && sum == thread * size);
    }
    return NULL;
}

static void *listen_until_cancelled(void *request) {
    MPI_Status status;
    int cancelled;
    MPI_Wait(request, &status);
    MPI_Test_cancelled(&status, &cancelled);
    CHECK(cancelled);
    return NULL;
}

static void *wait_for_truncation(void *request) {
    int class;
    MPI_Error_class(MPI_Wait(request, MPI_STATUS_IGNORE), &class);
    CHECK(class == MPI_ERR_TRUNCATE);
    return NULL;
}

/* A request fails while another thread frees its communicator, whose handler still gets the error. */
static void free_what_another_thread_waits_on(void) {
    EACH(round, ROUNDS) {
        pthread_t waiter;
        MPI_Request request;
        MPI_Comm copy;
        int two[2] = {0}, one;
        MPI_Comm_dup(MPI_COMM_SELF, &copy);
        MPI_Comm_set_errhandler(copy, MPI_ERRORS_RETURN);
        MPI_Irecv(&one, 1, MPI_INT, 0, 0, copy, &request);
        CHECK(!pthread_create(&waiter, NULL, wait_for_truncation, &request));
        MPI_Send(two, 2, MPI_INT, 0, 0, copy);
        MPI_Comm_free(&copy);
        pthread_join(waiter, NULL);
    }
}

static void cancel_what_another_thread_waits_for(void) {
    pthread_t listener;
    MPI_Request theirs, ours;
    int never;
    MPI_Irecv(&never, 1, MPI_INT, MPI_ANY_SOURCE, THREADS, WORLD, &theirs);
    ours = theirs;
    CHECK(!pthread_create(&listener, NULL, listen_until_cancelled, &theirs));
    poll(NULL, 0, 20);
    MPI_Cancel(&ours);
    pthread_join(listener, NULL);
}

/* A copy of a handle outlives its request, as when a cancellation loses the race with a wait. */
static void a_late_cancel_touches_no_other_request(void) {
    MPI_Request request, stale;
    MPI_Status status;
    int value, cancelled;
    errors_go(MPI_ERRORS_RETURN);
    EACH(i, 20000) {
        MPI_Irecv(&value, 1, MPI_INT, rank, THREADS, WORLD, &request);
        if (i == 0) stale = request;
        if (i > 0 && i % 32 == 0) FAILS(MPI_ERR_REQUEST, "no live request", MPI_Cancel(&stale));
        MPI_Send(&i, 1, MPI_INT, rank, THREADS, WORLD);
        MPI_Wait(&request, &status);
        MPI_Test_cancelled(&status, &cancelled);
        CHECK(!cancelled && value == i);
    }
}

static MPI_Request contested = MPI_REQUEST_NULL;
static _Atomic int is_over;

static void *cancel_again_and_again(void *unused) {
    while (!is_over) MPI_Cancel(&contested), sched_yield();
    return NULL;
}

/* The bystander takes the slots that the contested request has just left. */
static void a_racing_cancel_touches_no_other_request(void) {
    pthread_t canceller;
    CHECK(!pthread_create(&canceller, NULL, cancel_again_and_again, NULL));
    EACH(i, 2000) {
        MPI_Request bystander;
        MPI_Status status;
        int value, cancelled;
        MPI_Irecv(&value, 1, MPI_INT, rank, THREADS, WORLD, &contested);
        MPI_Send(&i, 1, MPI_INT, rank, THREADS, WORLD);
        MPI_Wait(&contested, &status);
        MPI_Irecv(&value, 1, MPI_INT, rank, THREADS, WORLD, &bystander);
        MPI_Test_cancelled(&status, &cancelled);
        if (!cancelled) MPI_Send(&i, 1, MPI_INT, rank, THREADS, WORLD);
        MPI_Wait(&bystander, &status);
        MPI_Test_cancelled(&status, &cancelled);
        CHECK(!cancelled && value == i);
    }
    is_over = 1;
    pthread_join(canceller, NULL);
}

/* Calls that poll only once must poll the worker of their own communicator. */
static void *poll_own_worker(void *own) {
    MPI_Comm comm = *(MPI_Comm *)own;
    MPI_Request requests[2];
    MPI_Status status;
    int value, count, index, flag;
    MPI_Irecv(&value, 1, MPI_INT, rank, 0, comm, &requests[0]);
    MPI_Send(&rank, 1, MPI_INT, rank, 0, comm);
    MPI_Testsome(1, requests, &count, &index, MPI_STATUSES_IGNORE);
    CHECK(count == 1 && value == rank);
    MPI_Issend(&rank, 1, MPI_INT, rank, 0, comm, &requests[1]);
    MPI_Cancel(&requests[1]);
    MPI_Test(&requests[1], &flag, &status);
    CHECK(flag && !MPI_Test_cancelled(&status, &flag) && flag);
    return NULL;
}

static int query(void *unused, MPI_Status *status) {
    status->MPI_TAG = 7;
    return MPI_SUCCESS;
}

static int release(void *unused) { return MPI_SUCCESS; }
static int cancel(void *unused, int complete) { return MPI_SUCCESS; }

static void *wait_for_tag_7(void *request) {
    MPI_Status status;
    MPI_Wait(request, &status);
    CHECK(status.MPI_TAG == 7);
    return NULL;
}

/* No message wakes these threads: one sleeps on the transports, and the others behind it. */
static void complete_what_other_threads_wait_for(void) {
    pthread_t waiters[THREADS];
    MPI_Request theirs[THREADS], ours[THREADS];
    EACH(i, THREADS) {
        MPI_Grequest_start(query, release, cancel, NULL, &theirs[i]);
        ours[i] = theirs[i];
        CHECK(!pthread_create(&waiters[i], NULL, wait_for_tag_7, &theirs[i]));
    }
    for (int i = THREADS - 1; i >= 0; i--) {
        poll(NULL, 0, 10);
        MPI_Grequest_complete(ours[i]);
        pthread_join(waiters[i], NULL);
    }
}

static int key, deletions[3];

static void *set_attribute(void *value) {
    MPI_Comm_set_attr(WORLD, key, value);
    return NULL;
}

/* While the first value is being deleted, another thread sets the attribute too. */
static int count_deletion(MPI_Comm comm, int key, void *value, void *state) {
    pthread_t other;
    if (++*(int *)value == 1 && value == &deletions[0]) {
        CHECK(!pthread_create(&other, NULL, set_attribute, &deletions[1]));
        pthread_join(other, NULL);
    }
    return MPI_SUCCESS;
}

static void each_value_is_deleted_once(void) {
    int *found, flag;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, count_deletion, &key, NULL);
    set_attribute(&deletions[0]);
    set_attribute(&deletions[2]);
    MPI_Comm_get_attr(WORLD, key, &found, &flag);
    CHECK(flag && !*found);
    MPI_Comm_delete_attr(WORLD, key);
    EACH(i, 3) CHECK(deletions[i] == 1);
}

int main(void) {
    pthread_t threads[THREADS];
    start(MPI_THREAD_MULTIPLE);
    EACH(i, THREADS) MPI_Comm_dup(WORLD, &comms[i]);
    EACH(i, THREADS) CHECK(!pthread_create(&threads[i], NULL, work, &comms[i]));
    EACH(i, THREADS) pthread_join(threads[i], NULL);
    cancel_what_another_thread_waits_for();
    free_what_another_thread_waits_on();
    complete_what_other_threads_wait_for();
#ifdef TENON_MPI
    EACH(i, THREADS) {
        CHECK(!pthread_create(&threads[i], NULL, poll_own_worker, &comms[i]));
        pthread_join(threads[i], NULL);
    }
    each_value_is_deleted_once();
    a_late_cancel_touches_no_other_request();
    a_racing_cancel_touches_no_other_request();
#endif
    return MPI_Finalize();
}
