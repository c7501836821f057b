/* One-sided communication, on each kind of window. */
#include "test.h"
#include <pthread.h>

enum { N = 40000, ROUNDS = 40, THREADS = 3 };
enum Kind { CREATE, CREATE_ALLOC_MEM, ALLOCATE, DYNAMIC, SHARED, KINDS };

static MPI_Win win;
static long *mine, out[N], in[N];
static MPI_Aint bases[MAX_RANKS], unit;

/* The displacement of element i at a rank. */
static MPI_Aint at(int target, int i) { return bases[target] + i * unit; }

static void open_window(enum Kind kind) {
    const MPI_Aint bytes = N * sizeof(long);
    MPI_Aint base = 0;
    unit = 1;
    if (kind == CREATE_ALLOC_MEM) MPI_Alloc_mem(bytes, MPI_INFO_NULL, &mine);
    if (kind == CREATE || kind == DYNAMIC) mine = malloc(bytes);
    if (kind <= CREATE_ALLOC_MEM) MPI_Win_create(mine, bytes, sizeof(long), MPI_INFO_NULL, WORLD, &win);
    if (kind == ALLOCATE) MPI_Win_allocate(bytes, sizeof(long), MPI_INFO_NULL, WORLD, &mine, &win);
    if (kind == SHARED) MPI_Win_allocate_shared(bytes, sizeof(long), MPI_INFO_NULL, WORLD, &mine, &win);
    if (kind == DYNAMIC) {
        MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &win);
        MPI_Win_attach(win, mine, bytes);
        MPI_Get_address(mine, &base);
        unit = sizeof(long);
    }
    MPI_Allgather(&base, 1, MPI_AINT, bases, 1, MPI_AINT, WORLD);
}

static void close_window(enum Kind kind) {
    if (kind == DYNAMIC) MPI_Win_detach(win, mine);
    MPI_Win_free(&win);
    CHECK(win == MPI_WIN_NULL);
    if (kind == CREATE_ALLOC_MEM) MPI_Free_mem(mine);
    if (kind == CREATE || kind == DYNAMIC) free(mine);
}

static void clear(void) {
    MPI_Barrier(WORLD);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, win);
    memset(mine, 0, N * sizeof(long));
    MPI_Win_unlock(rank, win);
    MPI_Barrier(WORLD);
}

static void fences(void) {
    const int counts[] = {0, 1, 100, 5000, N};
    EACH(c, LENGTH(counts)) {
        int n = counts[c];
        EACH(i, n) out[i] = rank * N + i + c;
        MPI_Win_fence(MPI_MODE_NOPRECEDE, win);
        MPI_Put(out, n, MPI_LONG, right, at(right, 0), n, MPI_LONG, win);
        MPI_Put(out, n, MPI_LONG, MPI_PROC_NULL, 0, n, MPI_LONG, win);
        MPI_Win_fence(0, win);
        EACH(i, n) CHECK(mine[i] == left * N + i + c);
        MPI_Get(in, n, MPI_LONG, right, at(right, 0), n, MPI_LONG, win);
        MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
        CHECK(!memcmp(in, out, n * sizeof(long)));
    }
}

/* Every other element of the origin goes to every third of the target, backwards. */
static void derived_types(void) {
    enum { M = N / 3 };
    MPI_Datatype second, third;
    MPI_Type_vector(M, 1, 2, MPI_LONG, &second);
    MPI_Type_vector(M, 1, -3, MPI_LONG, &third);
    MPI_Type_commit(&second);
    MPI_Type_commit(&third);
    clear();
    EACH(i, N) out[i] = i + 1, in[i] = -1;
    MPI_Aint last = at(right, 3 * (M - 1));
    MPI_Win_lock(MPI_LOCK_SHARED, right, 0, win);
    MPI_Put(out, 1, second, right, last, 1, third, win);
    MPI_Win_flush(right, win);
    MPI_Accumulate(out, M, MPI_LONG, right, last, 1, third, MPI_SUM, win);
    MPI_Get_accumulate(out, 1, second, in, 1, second, right, last, 1, third, MPI_MAX, win);
    MPI_Type_free(&second);
    MPI_Type_free(&third);
    MPI_Win_unlock(right, win);
    MPI_Barrier(WORLD);
    MPI_Win_lock(MPI_LOCK_SHARED, rank, 0, win);
    EACH(i, M) {
        CHECK(in[2 * i] == 3 * i + 2 && in[2 * i + 1] == -1);
        CHECK(mine[3 * (M - 1 - i)] == 3 * i + 2 && mine[3 * i + 1] == 0);
    }
    MPI_Win_unlock(rank, win);
}

static void *count_up(void *unused) {
    long one = 1, ones[64], old, previous = -1;
    EACH(i, 64) ones[i] = 1;
    EACH(i, ROUNDS) {
        MPI_Fetch_and_op(&one, &old, MPI_LONG, 0, at(0, 0), MPI_SUM, win);
        MPI_Accumulate(ones, 64, MPI_LONG, 0, at(0, 0), 64, MPI_LONG, MPI_SUM, win);
        MPI_Win_flush(0, win);
        CHECK(old > previous);
        previous = old;
    }
    return unused;
}

/* Single elements and vectors, from every thread of every rank, on the same counter. */
static void atomics(void) {
    pthread_t threads[THREADS];
    long totals[2];
    clear();
    MPI_Win_lock_all(0, win);
    EACH(t, THREADS) pthread_create(&threads[t], NULL, count_up, NULL);
    EACH(t, THREADS) pthread_join(threads[t], NULL);
    MPI_Barrier(WORLD);
    MPI_Request request;
    MPI_Rget_accumulate(NULL, 0, MPI_LONG, totals, 2, MPI_LONG, 0, at(0, 0), 2, MPI_LONG, MPI_NO_OP, win, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(totals[1] == size * THREADS * ROUNDS && totals[0] == 2 * totals[1]);

    long me = rank + 1, zero = 0, found;
    MPI_Compare_and_swap(&me, &zero, &found, MPI_LONG, 0, at(0, 100), win);
    MPI_Win_flush_local_all(win);
    int won = found == 0;
    MPI_Allreduce(MPI_IN_PLACE, &won, 1, MPI_INT, MPI_SUM, WORLD);
    CHECK(won == 1);

    struct { double value; int index; } pair = {rank + 1, rank};
    long double real = 1.5;
    MPI_Accumulate(&pair, 1, MPI_DOUBLE_INT, 0, at(0, 200), 1, MPI_DOUBLE_INT, MPI_MAXLOC, win);
    MPI_Accumulate(&real, 1, MPI_LONG_DOUBLE, 0, at(0, 210), 1, MPI_LONG_DOUBLE, MPI_SUM, win);
    MPI_Win_flush_all(win);
    MPI_Barrier(WORLD);
    MPI_Get(&pair, 1, MPI_DOUBLE_INT, 0, at(0, 200), 1, MPI_DOUBLE_INT, win);
    MPI_Get(&real, 1, MPI_LONG_DOUBLE, 0, at(0, 210), 1, MPI_LONG_DOUBLE, win);
    MPI_Win_unlock_all(win);
    CHECK(pair.value == size && pair.index == size - 1 && real == 1.5L * size);
}

static void exclusive_locks(void) {
    long value;
    clear();
    EACH(i, ROUNDS) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
        MPI_Get(&value, 1, MPI_LONG, 0, at(0, 0), 1, MPI_LONG, win);
        MPI_Win_flush(0, win);
        value++;
        MPI_Put(&value, 1, MPI_LONG, 0, at(0, 0), 1, MPI_LONG, win);
        MPI_Win_unlock(0, win);
    }
    /* Rank 0 makes no call but these, and must still serve the others. */
    for (value = 0; rank == 0 && value < size * ROUNDS;) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
        value = mine[0];
        MPI_Win_unlock(0, win);
    }
    CHECK(rank > 0 || value == size * ROUNDS);
}

/* Each rank takes every lock, in one order, whichever of them it can take without a message. */
static void nested_locks(void) {
    long one = 1;
    clear();
    EACH(i, ROUNDS) {
        EACH(target, size) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, win);
        EACH(target, size) MPI_Accumulate(&one, 1, MPI_LONG, target, at(target, 0), 1, MPI_LONG, MPI_SUM, win);
        MPI_Win_flush_all(win);
        EACH(target, size) MPI_Win_unlock(target, win);
    }
    MPI_Barrier(WORLD);
    MPI_Win_lock(MPI_LOCK_SHARED, rank, 0, win);
    CHECK(mine[0] == size * ROUNDS);
    MPI_Win_unlock(rank, win);
}

static void spinning_on_sync(void) {
    long one = 1;
    clear();
    MPI_Win_lock_all(MPI_MODE_NOCHECK, win);
    while (rank > 0 && *(volatile long *)mine == 0) MPI_Win_sync(win);
    MPI_Accumulate(&one, 1, MPI_LONG, right, at(right, 0), 1, MPI_LONG, MPI_REPLACE, win);
    MPI_Win_unlock_all(win);
}

static void posts(void) {
    MPI_Group all, before, after;
    MPI_Win_get_group(win, &all);
    MPI_Group_incl(all, 1, &left, &before);
    MPI_Group_incl(all, 1, &right, &after);
    MPI_Barrier(WORLD);
    EACH(round, 6) {
        int n = round % 3 ? 3 : N, done = 0;
        EACH(i, n) out[i] = rank + round + i;
        MPI_Win_post(before, 0, win);
        MPI_Win_start(after, 0, win);
        MPI_Put(out, n, MPI_LONG, right, at(right, 0), n, MPI_LONG, win);
        MPI_Win_complete(win);
        if (round % 2) MPI_Win_wait(win);
        else while (!done) MPI_Win_test(win, &done);
        EACH(i, n) CHECK(mine[i] == left + round + i);
    }
    MPI_Group_free(&all);
    MPI_Group_free(&before);
    MPI_Group_free(&after);
}

static void errors(enum Kind kind) {
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    MPI_Barrier(WORLD);
    FAILS(MPI_ERR_RMA_SYNC, "no epoch", MPI_Put(out, 1, MPI_LONG, right, at(right, 0), 1, MPI_LONG, win));
    FAILS(MPI_ERR_RMA_SYNC, "not locked", MPI_Win_unlock(right, win));
    FAILS(MPI_ERR_RMA_SYNC, "not locked", MPI_Win_flush(right, win));
    FAILS(MPI_ERR_RMA_SYNC, "started", MPI_Win_complete(win));
    FAILS(MPI_ERR_RMA_SYNC, "posted", MPI_Win_wait(win));
    FAILS(MPI_ERR_LOCKTYPE, "`lock_type`", MPI_Win_lock(-1, 0, 0, win));
    FAILS(MPI_ERR_ASSERT, "`assert`", MPI_Win_lock_all(MPI_MODE_NOPUT, win));
    MPI_Win_lock(MPI_LOCK_SHARED, right, 0, win);
    FAILS(MPI_ERR_RMA_SYNC, "locked already", MPI_Win_lock(MPI_LOCK_SHARED, right, 0, win));
    FAILS(MPI_ERR_RMA_SYNC, "still open", MPI_Win_fence(0, win));
    FAILS(MPI_ERR_RMA_SYNC, "still open", MPI_Win_free(&win));
    FAILS(MPI_ERR_RANK, "`target_rank`", MPI_Get(in, 1, MPI_LONG, size, 0, 1, MPI_LONG, win));
    FAILS(MPI_ERR_OP, "`op`", MPI_Accumulate(out, 1, MPI_DOUBLE, right, at(right, 0), 1, MPI_DOUBLE, MPI_BOR, win));
#ifdef TENON_MPI
    FAILS(MPI_ERR_TYPE, "16 bytes", MPI_Put(out, 2, MPI_LONG, right, at(right, 0), 1, MPI_LONG, win));
    if (kind == DYNAMIC) {
        MPI_Put(out, 2, MPI_LONG, right, at(right, N - 1), 2, MPI_LONG, win);
        FAILS(MPI_ERR_RMA_RANGE, "not attached", MPI_Win_flush(right, win));
        FAILS(MPI_ERR_RMA_ATTACH, "overlaps", MPI_Win_attach(win, mine + 1, 8));
    } else {
        FAILS(MPI_ERR_RMA_RANGE, "outside", MPI_Put(out, 2, MPI_LONG, right, N - 1, 2, MPI_LONG, win));
        FAILS(MPI_ERR_DISP, "negative", MPI_Put(out, 1, MPI_LONG, right, -1, 1, MPI_LONG, win));
        FAILS(MPI_ERR_RMA_FLAVOR, "not dynamic", MPI_Win_attach(win, out, 8));
    }
#endif
    MPI_Win_unlock(right, win);
}

/* Odd ranks have nothing. The window is left for MPI_Finalize. */
static void shared_layout(void) {
    char *base, *part, *expected;
    MPI_Aint bytes, *known;
    int disp_unit, flag, *flavor;
    MPI_Win_allocate_shared(rank % 2 ? 0 : rank + 3, 1, MPI_INFO_NULL, WORLD, &base, &win);
    MPI_Win_get_attr(win, MPI_WIN_SIZE, &known, &flag);
    CHECK(flag && *known == (rank % 2 ? 0 : rank + 3));
    MPI_Win_get_attr(win, MPI_WIN_CREATE_FLAVOR, &flavor, &flag);
    CHECK(flag && *flavor == MPI_WIN_FLAVOR_SHARED);
    if (rank % 2 == 0) *base = rank + 1;
    MPI_Win_fence(0, win);
    MPI_Win_shared_query(win, MPI_PROC_NULL, &bytes, &disp_unit, &expected);
    EACH(other, size) {
        MPI_Win_shared_query(win, other, &bytes, &disp_unit, &part);
        CHECK(other % 2 ? bytes == 0 : part == expected && *part == other + 1);
        expected += bytes;
    }
}

int main(void) {
    start(MPI_THREAD_MULTIPLE);
    EACH(kind, KINDS) {
        open_window(kind);
        fences();
        derived_types();
        atomics();
        exclusive_locks();
#ifdef TENON_MPI
        nested_locks();
#endif
        spinning_on_sync();
        posts();
        errors(kind);
        close_window(kind);
    }
    shared_layout();
#ifdef TENON_MPI
    void *block;
    errors_go(MPI_ERRORS_RETURN);
    FAILS(MPI_ERR_NO_MEM, "cannot allocate", MPI_Alloc_mem((MPI_Aint)1 << 55, MPI_INFO_NULL, &block));
    FAILS(MPI_ERR_NO_MEM, "allocate", MPI_Win_allocate(rank ? 8 : (MPI_Aint)1 << 55, 1, MPI_INFO_NULL, WORLD, &block, &win));
    FAILS(MPI_ERR_BASE, "`base`", MPI_Free_mem(out));
#endif
    return MPI_Finalize();
}
