/* Ping-pong with derived datatypes on both sides. A row's size counts the bytes that are sent. */
#include "payload.h"
#include <string.h>

enum { MAX_PITCH = 256 };

/* Memory is an array of elements, of which some bytes are sent. The first word always is. */
static struct {
    size_t elements, pitch, leading_run;
    bool sent[MAX_PITCH];
    MPI_Datatype type;
    int count;
} layout;

static void lay_out(size_t bytes, size_t sent_each, size_t pitch, size_t leading_run) {
    layout.elements = round_up(bytes, sent_each) / sent_each;
    layout.pitch = pitch;
    layout.leading_run = leading_run;
    for (size_t at = 0; at < pitch; at++) layout.sent[at] = at < leading_run;
}

static void make_vector(size_t bytes, int run, int pitch) {
    lay_out(bytes, run * sizeof(double), pitch * sizeof(double), run * sizeof(double));
    layout.count = 1;
    MPI_Type_vector(layout.elements, run, pitch, MPI_DOUBLE, &layout.type);
    MPI_Type_commit(&layout.type);
}

static void make_strided(size_t bytes) { make_vector(bytes, 1, 4); }
static void make_blocks(size_t bytes) { make_vector(bytes, 25, 32); }

static void make_struct(size_t bytes) {
    struct particle {
        double position[3], unsent;
        int id;
        char kind;
        float charge;
    } one;
    int lengths[] = {3, 1, 1, 1};
    int sizes[] = {sizeof one.position, sizeof one.id, sizeof one.kind, sizeof one.charge};
    MPI_Aint offsets[] = {offsetof(struct particle, position), offsetof(struct particle, id),
                          offsetof(struct particle, kind), offsetof(struct particle, charge)};
    MPI_Datatype fields[] = {MPI_DOUBLE, MPI_INT, MPI_CHAR, MPI_FLOAT}, bare;
    lay_out(bytes, sizes[0] + sizes[1] + sizes[2] + sizes[3], sizeof one, sizeof one.position);
    for (int field = 0; field < 4; field++) memset(layout.sent + offsets[field], true, sizes[field]);
    layout.count = layout.elements;
    MPI_Type_create_struct(4, lengths, offsets, fields, &bare);
    MPI_Type_create_resized(bare, 0, sizeof one, &layout.type);
    MPI_Type_commit(&layout.type);
    MPI_Type_free(&bare);
}

static void free_type(void) { MPI_Type_free(&layout.type); }

static void move(int sender) {
    if (rank == sender) MPI_Send(outgoing, layout.count, layout.type, peer, 0, WORLD);
    else MPI_Recv(incoming, layout.count, layout.type, peer, 0, WORLD, MPI_STATUS_IGNORE);
}

/* Every byte arrives, and the gaps stay as they were. */
static void pass_thoroughly(int sender) {
    size_t extent = layout.elements * layout.pitch;
    fill(outgoing, extent, ++serial * 0x0101010101);
    memset(incoming, -1, extent);
    move(sender);
    if (rank == sender) return;
    for (size_t start = 0; start < extent; start += layout.pitch)
        for (size_t at = 0; at < layout.pitch; at++)
            expect(incoming[start + at] == (layout.sent[at] ? outgoing[start + at] : (char)-1));
}

static void pass(int sender) {
    size_t extent = layout.elements * layout.pitch, run = layout.leading_run;
    size_t step = layout.pitch < LINE ? LINE / layout.pitch * layout.pitch : layout.pitch;
    long value = ++serial, wrong = 0;
    if (rank == sender)
        for (size_t start = 0; start < extent; start += step)
            for (size_t at = start; at < start + run; at += LINE) *(long *)(outgoing + at) = value;
    move(sender);
    if (rank != sender)
        for (size_t start = 0; start < extent; start += step)
            for (size_t at = start; at < start + run; at += LINE) wrong |= *(long *)(incoming + at) ^ value;
    expect(!wrong);
}

static long ping_pong(size_t bytes, long repeats) {
    (void)bytes;
    for (long i = 0; i < 2 * repeats; i++) (thorough ? pass_thoroughly : pass)(i % 2);
    return 2 * repeats;
}

const struct workload datatypes[] = {
    {"strided", ping_pong, make_strided, free_type},
    {"blocks", ping_pong, make_blocks, free_type},
    {"struct", ping_pong, make_struct, free_type},
    {0},
};
