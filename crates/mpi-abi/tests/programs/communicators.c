#include "test.h"

static int rank_in(MPI_Comm comm) {
    int found;
    MPI_Comm_rank(comm, &found);
    return found;
}

static int sum_over(MPI_Comm comm, int value) {
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, comm);
    return value;
}

static int compare(MPI_Comm a, MPI_Comm b) {
    int result;
    MPI_Comm_compare(a, b, &result);
    return result;
}

static int group_compare(MPI_Group a, MPI_Group b) {
    int result;
    MPI_Group_compare(a, b, &result);
    return result;
}

static void groups(void) {
    MPI_Group world, even, odd, both, rest, last;
    int evens[1][3] = {{0, size - 1, 2}}, top = size - 1, count, mine;
    MPI_Comm_group(WORLD, &world);
    MPI_Group_range_incl(world, 1, evens, &even);
    MPI_Group_range_excl(world, 1, evens, &odd);
    MPI_Group_size(even, &count);
    MPI_Group_rank(even, &mine);
    CHECK(count == (size + 1) / 2 && mine == (rank % 2 ? MPI_UNDEFINED : rank / 2));
    MPI_Group_union(odd, even, &both);
    CHECK(group_compare(both, world) == (size > 1 ? MPI_SIMILAR : MPI_IDENT));
    MPI_Group_intersection(odd, even, &both);
    CHECK(both == MPI_GROUP_EMPTY);
    MPI_Group_difference(world, odd, &both);
    CHECK(group_compare(both, even) == MPI_IDENT && group_compare(odd, even) == MPI_UNEQUAL);

    int from[] = {top, MPI_PROC_NULL}, to[2];
    MPI_Group_incl(world, 1, &top, &last);
    MPI_Group_excl(world, 1, &top, &rest);
    MPI_Group_translate_ranks(world, 2, from, last, to);
    CHECK(to[0] == 0 && to[1] == MPI_PROC_NULL);
    MPI_Group_translate_ranks(world, 1, from, rest, to);
    CHECK(to[0] == MPI_UNDEFINED);

    MPI_Comm made, again;
    MPI_Comm_create(WORLD, even, &made);
    CHECK((made == MPI_COMM_NULL) == rank % 2);
    if (rank % 2 == 0) {
        MPI_Comm_create_group(WORLD, even, 7, &again);
        CHECK(compare(made, again) == MPI_CONGRUENT && sum_over(again, 1) == count);
    }
    MPI_Group_free(&even);
    CHECK(even == MPI_GROUP_NULL);
}

static void duplicates_and_splits(void) {
    MPI_Comm copy, part;
    MPI_Request requests[2];
    char name[MPI_MAX_OBJECT_NAME];
    int got, length;
    MPI_Comm_dup(WORLD, &copy);
    CHECK(compare(copy, WORLD) == MPI_CONGRUENT && compare(copy, copy) == MPI_IDENT);
    MPI_Comm_get_name(WORLD, name, &length);
    CHECK(!strcmp(name, "MPI_COMM_WORLD") && length == 14);
    MPI_Comm_set_name(copy, "copy");
    MPI_Comm_get_name(copy, name, &length);
    CHECK(!strcmp(name, "copy"));

    /* Messages stay in their communicator, and requests outlive it. */
    MPI_Irecv(&got, 1, MPI_INT, MPI_ANY_SOURCE, 0, copy, &requests[0]);
    MPI_Sendrecv_replace(&length, 1, MPI_INT, right, 0, left, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Issend(&rank, 1, MPI_INT, right, 0, copy, &requests[1]);
    MPI_Comm_free(&copy);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    CHECK(got == left && copy == MPI_COMM_NULL);

    MPI_Comm_split(WORLD, 3, -rank, &part);
    CHECK(rank_in(part) == size - 1 - rank && compare(part, WORLD) == (size > 1 ? MPI_SIMILAR : MPI_CONGRUENT));
    MPI_Comm_split(WORLD, rank ? 0 : MPI_UNDEFINED, 0, &part);
    CHECK(rank ? sum_over(part, 1) == size - 1 : part == MPI_COMM_NULL);
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &part);
    CHECK(compare(part, WORLD) == MPI_CONGRUENT);
}

static void splits_by_hardware(void) {
    MPI_Comm part;
    MPI_Info hints;
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_HW_GUIDED, 0, MPI_INFO_NULL, &part);
    CHECK(part == MPI_COMM_NULL);
    MPI_Comm_split_type(MPI_COMM_SELF, MPI_COMM_TYPE_HW_UNGUIDED, 0, MPI_INFO_NULL, &part);
    CHECK(part == MPI_COMM_NULL);
    MPI_Info_create(&hints);
    int is_named, length = 0;
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_HW_UNGUIDED, 0, hints, &part);
    MPI_Info_get_string(hints, "mpi_hw_resource_type", &length, NULL, &is_named);
    CHECK(is_named == (part != MPI_COMM_NULL));
    MPI_Info_set(hints, "mpi_hw_resource_type", "mpi_shared_memory");
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_HW_GUIDED, 0, hints, &part);
    CHECK(compare(part, WORLD) == MPI_CONGRUENT);
}

/* Agreements on several parents overlap each other and blocking calls, and collide. */
static void duplicates_in_the_background(void) {
    enum { COPIES = 40 };
    MPI_Comm parents[2], copies[COPIES], between;
    MPI_Request requests[COPIES];
    EACH(i, 2) MPI_Comm_dup(WORLD, &parents[i]);
    EACH(i, COPIES) {
        int which = i ^ rank % 2;
        MPI_Comm_idup(parents[which % 2], &copies[which], &requests[which]);
        MPI_Comm_set_name(copies[which], "early");
        if (i % 8 == 7) MPI_Comm_dup(parents[0], &between), MPI_Comm_free(&between);
    }
    MPI_Comm_free(&parents[0]);
    MPI_Waitall(COPIES, requests, MPI_STATUSES_IGNORE);
    int sent[COPIES], got;
    EACH(i, COPIES) sent[i] = i, MPI_Isend(&sent[i], 1, MPI_INT, right, 0, copies[i], &requests[i]);
    for (int i = COPIES - 1; i >= 0; i--) {
        MPI_Recv(&got, 1, MPI_INT, left, 0, copies[i], MPI_STATUS_IGNORE);
        CHECK(got == i && sum_over(copies[i], 1) == size);
    }
    MPI_Waitall(COPIES, requests, MPI_STATUSES_IGNORE);
    EACH(i, COPIES) MPI_Comm_free(&copies[i]);
}

static void two_sides(void) {
    MPI_Comm side, inter, merged;
    int odd = rank % 2, flag, remote, got;
    MPI_Comm_split(WORLD, odd, 0, &side);
    MPI_Intercomm_create(side, 0, WORLD, !odd, 1, &inter);
    MPI_Comm_test_inter(inter, &flag);
    MPI_Comm_remote_size(inter, &remote);
    CHECK(flag && remote == (size + odd) / 2);
    if (rank / 2 < remote) {
        MPI_Sendrecv(&rank, 1, MPI_INT, rank / 2, 0, &got, 1, MPI_INT, rank / 2, 0, inter, MPI_STATUS_IGNORE);
        CHECK(got == (rank ^ 1));
    }
    MPI_Barrier(inter);
    MPI_Intercomm_merge(inter, !odd, &merged);
    CHECK(rank_in(merged) == rank / 2 + (odd ? 0 : remote));

    MPI_Group ours, theirs;
    MPI_Comm again;
    MPI_Errhandler handler;
    MPI_Comm_group(inter, &ours);
    MPI_Comm_remote_group(inter, &theirs);
    MPI_Intercomm_create_from_groups(ours, 0, theirs, 0, "sides", MPI_INFO_NULL, MPI_ERRORS_RETURN, &again);
    MPI_Comm_get_errhandler(again, &handler);
    MPI_Allreduce((int[]){1}, &got, 1, MPI_INT, MPI_SUM, again);
    CHECK(compare(again, inter) == MPI_CONGRUENT && got == remote && handler == MPI_ERRORS_RETURN);
    MPI_Comm_create_from_group(ours, "side", MPI_INFO_NULL, MPI_ERRORS_RETURN, &again);
    CHECK(compare(again, side) == MPI_CONGRUENT && sum_over(again, 1) == size - remote);

    MPI_Comm_disconnect(&inter);
    CHECK(inter == MPI_COMM_NULL && sum_over(merged, 1) == size);
}

static int deleted;

static int on_delete(MPI_Comm comm, int key, void *value, void *state) {
    (void)key;
    CHECK(state == &deleted && rank_in(comm) >= 0);
    deleted = deleted * 10 + *(int *)value;
    return MPI_SUCCESS;
}

static void attributes(void) {
    static int values[] = {1, 2, 3, 4};
    int copied, private, flag, *found;
    MPI_Comm parent, child;
    MPI_Comm_get_attr(WORLD, MPI_TAG_UB, &found, &flag);
    CHECK(flag && *found >= 32767);
    MPI_Sendrecv_replace(&flag, 1, MPI_INT, right, *found, left, *found, WORLD, MPI_STATUS_IGNORE);

    MPI_Comm_create_keyval(MPI_COMM_DUP_FN, on_delete, &copied, &deleted);
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_delete, &private, &deleted);
    MPI_Comm_dup(WORLD, &parent);
    MPI_Comm_set_attr(parent, copied, &values[0]);
    MPI_Comm_set_attr(parent, copied, &values[1]);
    MPI_Comm_set_attr(parent, private, &values[2]);
    MPI_Comm_dup(parent, &child);
    MPI_Comm_get_attr(child, private, &found, &flag);
    CHECK(!flag);
    MPI_Comm_get_attr(child, copied, &found, &flag);
    CHECK(flag && *found == 2);
    MPI_Comm_delete_attr(parent, private);
    MPI_Comm_free_keyval(&copied);
    MPI_Comm_free(&child);
    CHECK(deleted == 132 && copied == MPI_KEYVAL_INVALID);
    MPI_Comm_set_attr(MPI_COMM_SELF, private, &values[3]);
}

int main(void) {
    start(MPI_THREAD_SINGLE);
    groups();
    duplicates_and_splits();
    splits_by_hardware();
    duplicates_in_the_background();
    if (size > 1) two_sides();
    attributes();
    /* Much is leaked on purpose. */
    return MPI_Finalize() || deleted != 1324;
}
