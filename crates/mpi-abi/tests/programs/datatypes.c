/* Derived datatypes: bounds, messages, decoding, packing and misuse. */
#include "test.h"
#include <complex.h>
#include <float.h>
#include <math.h>
#include <stddef.h>

typedef struct {
    int id;
    double position[3];
    char kind;
} particle;

static MPI_Datatype committed(MPI_Datatype type) {
    MPI_Type_commit(&type);
    return type;
}

static MPI_Datatype particle_type(MPI_Aint base) {
    MPI_Aint offsets[] = {base, base + offsetof(particle, position), base + offsetof(particle, kind)};
    MPI_Datatype type, fields[] = {MPI_INT, MPI_DOUBLE, MPI_CHAR};
    MPI_Type_create_struct(3, (int[]){1, 3, 1}, offsets, fields, &type);
    return committed(type);
}

static int has_shape(MPI_Datatype type, MPI_Count bytes, MPI_Count lower, MPI_Count extent) {
    MPI_Count found[3];
    MPI_Type_size_c(type, &found[0]);
    MPI_Type_get_extent_c(type, &found[1], &found[2]);
    return found[0] == bytes && found[1] == lower && found[2] == extent;
}

static void bounds(void) {
    MPI_Datatype type = particle_type(0), wide, several;
    MPI_Aint lower, extent;
    int bytes;
    CHECK(has_shape(type, 29, 0, sizeof(particle)));
    MPI_Type_create_resized(type, -8, 64, &wide);
    MPI_Type_vector(2, 1, -3, wide, &several);
    CHECK(has_shape(several, 58, -200, 256));
    MPI_Type_get_true_extent(several, &lower, &extent);
    CHECK(lower == -192 && extent == 192 + 33);
    MPI_Type_free(&several);
    MPI_Type_vector_c(1LL << 33, 1, 2, MPI_INT, &several);
    CHECK(has_shape(several, 1LL << 35, 0, (1LL << 36) - 4));
    MPI_Type_size(several, &bytes);
    CHECK(bytes == MPI_UNDEFINED);
    MPI_Type_free(&several);
#ifndef MPI_ABI_VERSION
    MPI_Datatype marked[] = {MPI_LB, MPI_INT, MPI_UB};
    MPI_Type_create_struct(3, (int[]){1, 1, 1}, (MPI_Aint[]){-3, 0, 6}, marked, &several);
    CHECK(has_shape(several, 4, -3, 9));
    MPI_Type_free(&several);
    /* MPICH's two 16-bit floats, as a binary that was built against it has them. */
    CHECK(has_shape((MPI_Datatype)0x4c000246, 2, 0, 2) && has_shape((MPI_Datatype)0x4c00024c, 2, 0, 2));
#endif
    MPI_Type_free(&wide);
    MPI_Type_free(&type);
}

/* The handle is freed while a receive and a persistent send still need the type. */
static void particles_go_round(int count) {
    particle *out = calloc(count, sizeof *out), *in = malloc(count * sizeof *in);
    MPI_Datatype type = particle_type(0);
    MPI_Request requests[2];
    EACH(i, count) out[i] = (particle){rank + i, {i, 0.5, -i}, 'a' + i % 26};
    memset(in, 7, count * sizeof *in);
    MPI_Irecv(in, count, type, left, 0, WORLD, &requests[0]);
    MPI_Send_init(out, count, type, right, 0, WORLD, &requests[1]);
    MPI_Type_free(&type);
    MPI_Start(&requests[1]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    MPI_Request_free(&requests[1]);
    EACH(i, count) {
        CHECK(in[i].id == left + i && in[i].position[2] == -i && in[i].kind == 'a' + i % 26);
        CHECK(((char *)&in[i])[4] == 7 && ((char *)&in[i])[33] == 7);
    }
    free(out);
    free(in);
}

static void absolute_addresses(void) {
    particle mine = {rank, {1, 2, rank}, 'x'};
    MPI_Aint address;
    MPI_Get_address(&mine, &address);
    MPI_Datatype type = particle_type(address);
    MPI_Sendrecv_replace(MPI_BOTTOM, 1, type, right, 0, left, 0, WORLD, MPI_STATUS_IGNORE);
    CHECK(mine.id == left && mine.position[2] == left);
    MPI_Type_free(&type);
}

static void pairs_match_structs(void) {
    struct { double value; int index; } out[2] = {{1.5, 1}, {2.5, 2}}, in[3] = {0};
    MPI_Datatype type;
    MPI_Status status;
    int values;
    MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){0, 8}, (MPI_Datatype[]){MPI_DOUBLE, MPI_INT}, &type);
    MPI_Type_commit(&type);
    MPI_Sendrecv(out, 2, MPI_DOUBLE_INT, right, 0, in, 3, type, left, 0, WORLD, &status);
    CHECK(in[1].value == 2.5 && in[1].index == 2 && count_of(&status, type) == 2);
    MPI_Sendrecv(out, 1, MPI_DOUBLE, right, 0, in, 3, type, left, 0, WORLD, &status);
    MPI_Get_elements(&status, type, &values);
    CHECK(values == 1 && count_of(&status, type) == MPI_UNDEFINED);
    MPI_Status_set_elements(&status, type, 5);
    CHECK(count_of(&status, MPI_BYTE) == 32);
    MPI_Type_free(&type);
}

/* Packs one item from an array whose elements are their own indices, and frees the type. */
static int selects(MPI_Datatype type, int count, const int *expected) {
    int indices[64], packed[64], position = 0;
    EACH(i, 64) indices[i] = i;
    MPI_Pack(indices, 1, committed(type), packed, sizeof packed, &position, WORLD);
    MPI_Type_free(&type);
    return position == 4 * count && !memcmp(packed, expected, position);
}

static void selections(void) {
    int sizes[] = {4, 5}, kinds[] = {MPI_DISTRIBUTE_BLOCK, MPI_DISTRIBUTE_CYCLIC};
    MPI_Datatype type;
    MPI_Type_indexed(2, (int[]){2, 1}, (int[]){5, 1}, MPI_INT, &type);
    CHECK(selects(type, 3, (int[]){5, 6, 1}));
    MPI_Type_create_hindexed_block(2, 2, (MPI_Aint[]){40, 4}, MPI_INT, &type);
    CHECK(selects(type, 4, (int[]){10, 11, 1, 2}));
    MPI_Type_create_subarray(2, sizes, (int[]){2, 2}, (int[]){1, 3}, MPI_ORDER_FORTRAN, MPI_INT, &type);
    CHECK(selects(type, 4, (int[]){13, 14, 17, 18}));
    int blocks[] = {MPI_DISTRIBUTE_DFLT_DARG, 2};
    MPI_Type_create_darray(4, 2, 2, sizes, kinds, blocks, (int[]){2, 2}, MPI_ORDER_C, MPI_INT, &type);
    CHECK(selects(type, 6, (int[]){10, 11, 14, 15, 16, 19}));
}

static void decoding(void) {
    MPI_Datatype kind, again, inner, outer, part;
    MPI_Count sizes[4], large[3];
    MPI_Aint stride;
    int integers[2], combiner;
    MPI_Type_create_f90_real(10, MPI_UNDEFINED, &kind);
    MPI_Type_create_f90_real(10, MPI_UNDEFINED, &again);
    CHECK(kind == again && has_shape(kind, 8, 0, 8));
    MPI_Type_create_hvector(2, 3, 100, kind, &inner);
    MPI_Type_create_hvector_c(4, 5, 1000, inner, &outer);
    MPI_Type_free(&inner);
    MPI_Type_get_envelope_c(outer, &sizes[0], &sizes[1], &sizes[2], &sizes[3], &combiner);
    CHECK(combiner == MPI_COMBINER_HVECTOR && !sizes[0] && !sizes[1] && sizes[2] == 3 && sizes[3] == 1);
    MPI_Type_get_contents_c(outer, 0, 0, 3, 1, NULL, NULL, large, &inner);
    CHECK(large[0] == 4 && large[1] == 5 && large[2] == 1000);
    MPI_Type_get_contents(inner, 2, 1, 1, integers, &stride, &part);
    CHECK(integers[0] == 2 && integers[1] == 3 && stride == 100 && part == kind);
    MPI_Type_free(&inner);
    MPI_Type_free(&outer);
    MPI_Type_get_value_index(MPI_DOUBLE, MPI_INT, &part);
    CHECK(part == MPI_DOUBLE_INT);
}

/* `value` must pack to `expected`, and unpack to `len` bytes that equal its own. */
static int is_external(MPI_Datatype type, const void *value, int len, const char *expected, int bytes) {
    char packed[32], back[32] = {0};
    MPI_Aint written = 0, read = 0, foreseen;
    MPI_Pack_external_size("external32", 1, type, &foreseen);
    MPI_Pack_external("external32", value, 1, type, packed, sizeof packed, &written);
    MPI_Unpack_external("external32", packed, written, &read, back, 1, type);
    return foreseen == bytes && written == bytes && read == bytes && !memcmp(packed, expected, bytes) &&
           !memcmp(back, value, len);
}

#ifdef TENON_MPI
static long double from_binary128(const char *bytes) {
    long double value;
    MPI_Unpack_external("external32", bytes, 16, &(MPI_Aint){0}, &value, 1, MPI_LONG_DOUBLE);
    return value;
}
#endif

static void external32(void) {
    CHECK(is_external(MPI_INT, &(int){0x01020304}, 4, "\1\2\3\4", 4));
    CHECK(is_external(MPI_LONG, &(long){-2}, 8, "\xff\xff\xff\xfe", 4));
    CHECK(is_external(MPI_UNSIGNED_LONG, &(unsigned long){0xfffffffe}, 8, "\xff\xff\xff\xfe", 4));
    CHECK(is_external(MPI_C_FLOAT_COMPLEX, &(float complex){1 - 2 * I}, 8, "\x3f\x80\0\0\xc0\0\0\0", 8));
#ifdef TENON_MPI
    CHECK(is_external(MPI_LONG_INT, (long[]){-2, 3}, 12, "\xff\xff\xff\xfe\0\0\0\3", 8));
    CHECK(is_external(MPI_LONG_DOUBLE, &(long double){-1.5}, 10, (char[16]){0xbf, 0xff, 0x80}, 16));
    /* Just under 2 rounds up where long double is narrower, and a NaN stays one. */
    char almost_two[16];
    memset(almost_two, 0xff, 16);
    almost_two[0] = 0x3f;
    CHECK(LDBL_MANT_DIG > 64 || from_binary128(almost_two) == 2);
    CHECK(isnan(from_binary128((char[16]){0x7f, 0xff, [15] = 1})));
#endif
}

#ifdef TENON_MPI
static void misuse(void) {
    MPI_Datatype type, freed, named = MPI_INT;
    int data[4] = {0}, n;
    errors_go(MPI_ERRORS_RETURN);
    MPI_Type_vector_c(2, 1, 2, MPI_INT, &type);
    FAILS(MPI_ERR_TYPE, "not committed", MPI_Send(data, 1, type, right, 0, WORLD));
    FAILS(MPI_ERR_BUFFER, "null pointer", MPI_Send(NULL, 1, committed(type), right, 0, WORLD));
    FAILS(MPI_ERR_COUNT, "that large", MPI_Send_c(data, 1LL << 61, type, right, 0, WORLD));
    FAILS(MPI_ERR_TRUNCATE, "takes 8 bytes", MPI_Pack(data, 1, type, data + 3, 4, &(int){0}, WORLD));
    FAILS(MPI_ERR_TYPE, "large counts", MPI_Type_get_envelope(type, &n, &n, &n, &n));
    FAILS(MPI_ERR_ARG, "has 3", MPI_Type_get_contents_c(type, 0, 0, 2, 1, NULL, NULL, NULL, &freed));
    freed = type;
    MPI_Type_free(&type);
    FAILS(MPI_ERR_TYPE, "freed", MPI_Type_size(freed, &n));
    FAILS(MPI_ERR_TYPE, "predefined", MPI_Type_free(&named));
    FAILS(MPI_ERR_ARG, "too large", MPI_Type_contiguous_c(1LL << 62, MPI_INT, &type));
    FAILS(MPI_ERR_ARG, "negative", MPI_Type_vector(1, -1, 1, MPI_INT, &type));
    FAILS(MPI_ERR_ARG, "do not lie within",
          MPI_Type_create_subarray(1, (int[]){4}, (int[]){2}, (int[]){3}, MPI_ORDER_C, MPI_INT, &type));
    MPI_Type_dup(MPI_INT, &type);
    EACH(depth, 499) {
        freed = type;
        CHECK(MPI_Type_dup(freed, &type) == MPI_SUCCESS);
        MPI_Type_free(&freed);
    }
    FAILS(MPI_ERR_TYPE, "500 levels", MPI_Type_dup(type, &freed));
    MPI_Type_free(&type);
}
#endif

int main(void) {
    start(MPI_THREAD_SINGLE);
    bounds();
    for (int count = 1; count <= 100000; count *= 10) particles_go_round(count);
    absolute_addresses();
    pairs_match_structs();
    selections();
    decoding();
    external32();
#ifdef TENON_MPI
    misuse();
#endif
    return MPI_Finalize();
}
