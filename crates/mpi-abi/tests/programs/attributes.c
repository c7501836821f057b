#include "test.h"

static char deleted[8];
static int refusal;

static int copy_next(MPI_Datatype type, int key, void *state, void *old, void *new, int *keep) {
    *(char **)new = (char *)old + 1;
    *keep = state != NULL;
    return MPI_SUCCESS;
}

/* It calls MPI, as a library's clean-up does. */
static int note(MPI_Datatype type, int key, void *value, void *state) {
    void *found;
    int flag;
    MPI_Type_get_attr(type, key, &found, &flag);
    CHECK(flag && found == value);
    if (!refusal) strncat(deleted, value, 1);
    return refusal;
}

static void on_datatypes(void) {
    MPI_Datatype copy;
    int keys[3], flag;
    char *found;
    EACH(i, 3) {
        MPI_Type_create_keyval(copy_next, note, &keys[i], i == 1 ? NULL : keys);
        MPI_Type_set_attr(MPI_INT, keys[i], &"abcdef"[2 * i]);
    }
    MPI_Type_dup(MPI_INT, &copy);
    MPI_Type_get_attr(copy, keys[1], &found, &flag);
    CHECK(!flag);
    MPI_Type_set_attr(MPI_INT, keys[1], "x");
    CHECK(!strcmp(deleted, "c"));

    refusal = MPI_ERR_IO;
    FAILS(MPI_ERR_IO, "delete callback", MPI_Type_delete_attr(copy, keys[0]));
    refusal = MPI_SUCCESS;
    FAILS(MPI_ERR_KEYVAL, "for datatypes", MPI_Comm_set_attr(WORLD, keys[0], NULL));
    FAILS(MPI_ERR_KEYVAL, "`keyval`", MPI_Type_get_attr(copy, MPI_TAG_UB, &found, &flag));

    /* Attributes outlive their keys, and go newest first. */
    EACH(i, 3) MPI_Type_delete_attr(MPI_INT, keys[i]);
    EACH(i, 3) MPI_Type_free_keyval(&keys[i]);
    MPI_Type_free(&copy);
    CHECK(!strcmp(deleted, "caxefb") && keys[0] == MPI_KEYVAL_INVALID);
}

static void the_last_class_is_current(void) {
    int class, flag, *last;
    MPI_Add_error_class(&class);
    MPI_Comm_get_attr(WORLD, MPI_LASTUSEDCODE, &last, &flag);
    CHECK(flag && *last == class);
}

static int finalized = -1;

static int clean_up(MPI_Comm comm, int key, void *value, void *state) {
    MPI_Finalized(&finalized);
    return MPI_Barrier(WORLD);
}

int main(void) {
    int key;
    start(MPI_THREAD_SINGLE);
    errors_go(MPI_ERRORS_RETURN);
    on_datatypes();
    the_last_class_is_current();
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, clean_up, &key, NULL);
    MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
    return MPI_Finalize() || finalized;
}
