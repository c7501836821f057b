#include "test.h"

#include <complex.h>
#include <stdbool.h>
#include <stdint.h>

/* Compares an allreduce with the same fold in C. Each rank r gives `operand`. */
#define FOLD(T, type, op, operand, fold)                  \
    do {                                                  \
        T a = 0, mine = 0, result[2] = {0, 1};            \
        EACH(r, size) {                                   \
            T b = operand;                                \
            if (r == rank) mine = b;                      \
            a = r ? (T)(fold) : b;                        \
        }                                                 \
        MPI_Allreduce(&mine, result, 1, type, op, WORLD); \
        CHECK(result[0] == a && result[1] == 1);          \
    } while (0)

#define SIZED(T, type)                                                      \
    do {                                                                    \
        int bytes;                                                          \
        MPI_Aint bound, extent;                                             \
        MPI_Type_size(type, &bytes);                                        \
        MPI_Type_get_extent(type, &bound, &extent);                         \
        CHECK(bytes == sizeof(T) && extent == sizeof(T) && bound == 0);     \
    } while (0)

#define FIELD(T, type, operand)             \
    SIZED(T, type);                         \
    FOLD(T, type, MPI_SUM, operand, a + b); \
    FOLD(T, type, MPI_PROD, operand, a *b)
#define COMPLEX(T, type) FIELD(T, type, 1 + r % 2 * I)
#define REAL(T, type)                             \
    FIELD(T, type, r % 2 ? 2 : -1);               \
    FOLD(T, type, MPI_MIN, 1 - r, b < a ? b : a); \
    FOLD(T, type, MPI_MAX, 1 - r, b > a ? b : a)
#define LOGICAL(T, type)                        \
    FOLD(T, type, MPI_LAND, r != 2, a && b);    \
    FOLD(T, type, MPI_LOR, r == 1, a || b);     \
    FOLD(T, type, MPI_LXOR, r != 1, !a != !b)
#define BITS(T, type)                        \
    FOLD(T, type, MPI_BAND, ~r, a & b);      \
    FOLD(T, type, MPI_BOR, 5 * r, a | b);    \
    FOLD(T, type, MPI_BXOR, 3 * r + 1, a ^ b)
#define INTEGER(T, type) REAL(T, type); LOGICAL(T, type); BITS(T, type)

/* Ranks 1 and up tie for the maximum, which the lowest index must win. */
#define PAIR(T, type)                                                              \
    do {                                                                           \
        struct { T value; int index; } mine[2] = {{rank > 0, rank}, {-rank, rank}}, min[2], max[2]; \
        int bytes;                                                                 \
        MPI_Type_size(type, &bytes);                                               \
        CHECK(bytes == sizeof(T) + sizeof(int));                                   \
        MPI_Allreduce(mine, min, 2, type, MPI_MINLOC, WORLD);                      \
        MPI_Allreduce(mine, max, 2, type, MPI_MAXLOC, WORLD);                      \
        CHECK(max[0].value == (size > 1) && max[0].index == (size > 1));           \
        CHECK(min[1].value == 1 - size && min[1].index == size - 1);               \
    } while (0)

static void predefined(void) {
    INTEGER(signed char, MPI_SIGNED_CHAR);
    INTEGER(unsigned char, MPI_UNSIGNED_CHAR);
    INTEGER(short, MPI_SHORT);
    INTEGER(unsigned short, MPI_UNSIGNED_SHORT);
    INTEGER(int, MPI_INT);
    INTEGER(unsigned, MPI_UNSIGNED);
    INTEGER(long, MPI_LONG);
    INTEGER(unsigned long, MPI_UNSIGNED_LONG);
    INTEGER(long long, MPI_LONG_LONG);
    INTEGER(unsigned long long, MPI_UNSIGNED_LONG_LONG);
    INTEGER(int8_t, MPI_INT8_T);
    INTEGER(uint8_t, MPI_UINT8_T);
    INTEGER(int16_t, MPI_INT16_T);
    INTEGER(uint16_t, MPI_UINT16_T);
    INTEGER(int32_t, MPI_INT32_T);
    INTEGER(uint32_t, MPI_UINT32_T);
    INTEGER(int64_t, MPI_INT64_T);
    INTEGER(uint64_t, MPI_UINT64_T);
    REAL(MPI_Aint, MPI_AINT);
    REAL(MPI_Offset, MPI_OFFSET);
    REAL(MPI_Count, MPI_COUNT);
    REAL(int, MPI_INTEGER);
    REAL(float, MPI_FLOAT);
    REAL(float, MPI_REAL);
    REAL(double, MPI_DOUBLE);
    REAL(double, MPI_DOUBLE_PRECISION);
    REAL(long double, MPI_LONG_DOUBLE);
    COMPLEX(float complex, MPI_C_FLOAT_COMPLEX);
    COMPLEX(double complex, MPI_C_DOUBLE_COMPLEX);
    COMPLEX(long double complex, MPI_C_LONG_DOUBLE_COMPLEX);
    LOGICAL(bool, MPI_C_BOOL);
    LOGICAL(int, MPI_LOGICAL);
    BITS(unsigned char, MPI_BYTE);
#if defined TENON_MPI && defined __SIZEOF_FLOAT128__
    INTEGER(__int128, MPI_INTEGER16);
    REAL(__float128, MPI_REAL16);
    COMPLEX(_Complex _Float128, MPI_COMPLEX32);
#endif
    PAIR(short, MPI_SHORT_INT);
    PAIR(int, MPI_2INT);
    PAIR(long, MPI_LONG_INT);
    PAIR(float, MPI_FLOAT_INT);
    PAIR(double, MPI_DOUBLE_INT);
    PAIR(long double, MPI_LONG_DOUBLE_INT);
}

/* Writes the hex digits of the left operand before those of the right, so order shows. */
static void concatenate(void *in, void *inout, int *count, MPI_Datatype *type) {
    uint64_t *a = in, *b = inout;
    CHECK(*type == MPI_UINT64_T);
    EACH(i, *count) {
        int shift = 0;
        while (b[i] >> shift) shift += 4;
        b[i] |= a[i] << shift;
    }
}

static void add(void *in, void *inout, MPI_Count *count, MPI_Datatype *type) {
    EACH(i, *count) MPI_Reduce_local((int *)in + i, (int *)inout + i, 1, *type, MPI_SUM);
}

static void user_defined(void) {
    enum { N = 5000 };
    static uint64_t mine[N], result[N];
    uint64_t expected = 0;
    MPI_Op op;
    MPI_Request request;
    int commutative, sum;
    EACH(i, N) mine[i] = rank + 1;
    EACH(r, size) expected = expected << 4 | (r + 1);
    MPI_Op_create(concatenate, 0, &op);
    MPI_Op_commutative(op, &commutative);
    MPI_Iallreduce(mine, result, N, MPI_UINT64_T, op, WORLD, &request);
    MPI_Op_free(&op);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(!commutative && op == MPI_OP_NULL);
    EACH(i, N) CHECK(result[i] == expected);

    MPI_Op_create_c(add, 1, &op);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, op, WORLD);
    CHECK(sum == size * (size - 1) / 2);
    MPI_Op_free(&op);
}

/* Most of it lies outside the datatype, before the value or after it. */
enum { CELLS = 1 << 16 };
struct record { long cells[CELLS]; };
static int keyed_cell;

static void keep_larger(void *in, void *inout, int *count, MPI_Datatype *type) {
    struct record *a = in, *b = inout;
    EACH(i, *count) if (a[i].cells[keyed_cell] > b[i].cells[keyed_cell]) b[i] = a[i];
}

static void whole_structs_are_copied(int cell) {
    static struct record mine[2], largest[2];
    MPI_Datatype value, type;
    MPI_Op op;
    keyed_cell = cell;
    MPI_Type_create_indexed_block(1, 1, &cell, MPI_LONG, &value);
    MPI_Type_create_resized(value, 0, sizeof *mine, &type);
    MPI_Type_commit(&type);
    MPI_Op_create(keep_larger, 1, &op);
    mine[0].cells[cell] = rank + 1, mine[1].cells[cell] = size - rank;
    MPI_Allreduce(mine, largest, 2, type, op, WORLD);
    EACH(i, 2) CHECK(largest[i].cells[cell] == size);
    EACH(i, 2) largest[i].cells[cell] = 0;
    MPI_Reduce_local(mine, largest, 2, type, op);
    EACH(i, 2) CHECK(largest[i].cells[cell] == mine[i].cells[cell]);
    MPI_Op_free(&op);
    MPI_Type_free(&type);
    MPI_Type_free(&value);
}

int main(void) {
    start(MPI_THREAD_SINGLE);
    predefined();
    user_defined();
    EACH(place, 3) whole_structs_are_copied(place * (CELLS - 1) / 2);
    return MPI_Finalize();
}
