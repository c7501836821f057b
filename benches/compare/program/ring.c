/* A bare ring in shared memory each way between two ranks: what moving the bytes costs, with no
 * matching, requests or checks. Each chunk has a ready flag, and credits are read only when needed. */
#include "race.h"
#include <stdatomic.h>
#include <string.h>

enum { CAPACITY = 256 << 10, MIN_SLOTS = 8, MAX_CHUNK = 128 << 10 };

struct slot {
    atomic_size_t ready;
    char beside_flag[LINE - sizeof(size_t)];
    char aligned[];
};

static struct ring {
    _Alignas(PAGE) atomic_size_t taken;
    _Alignas(PAGE) char slots[MIN_SLOTS * (LINE + MAX_CHUNK)];
} *rings;

size_t ring_chunk;
static size_t slots, sent, credit, received;

void use_ring(size_t chunk) {
    ring_chunk = chunk;
    if (!chunk) return;
    if (chunk < LINE || chunk > MAX_CHUNK || chunk & (chunk - 1)) fail("a chunk is a power of two from 64 B to 128 KiB");
    if (!rings) rings = shared_memory(2 * sizeof *rings);
    if (!rings || ranks != 2) fail("the ring needs two ranks on one host");
    credit = slots = CAPACITY / chunk > MIN_SLOTS ? CAPACITY / chunk : MIN_SLOTS;
    sent = received = 0;
    MPI_Barrier(WORLD);
    memset(&rings[rank], 0, sizeof *rings);
    MPI_Barrier(WORLD);
}

static inline struct slot *slot_of(int sender, size_t number) {
    return (struct slot *)(rings[sender].slots + (number & (slots - 1)) * (LINE + ring_chunk));
}

static inline char *payload(struct slot *slot, size_t bytes) {
    return bytes <= sizeof slot->beside_flag ? slot->beside_flag : slot->aligned;
}

/* These two move at most one chunk, and return its length. */

static inline size_t push(const char *data, size_t left) {
    if (sent == credit) credit = atomic_load_explicit(&rings[rank].taken, memory_order_acquire) + slots;
    if (sent == credit) return 0;
    size_t bytes = left < ring_chunk ? left : ring_chunk;
    struct slot *slot = slot_of(rank, sent);
    memcpy(payload(slot, bytes), data, bytes);
    atomic_store_explicit(&slot->ready, ++sent, memory_order_release);
    return bytes;
}

static inline size_t pop(char *into, size_t left) {
    struct slot *slot = slot_of(peer, received);
    if (atomic_load_explicit(&slot->ready, memory_order_acquire) <= received) return 0;
    size_t bytes = left < ring_chunk ? left : ring_chunk;
    memcpy(into, payload(slot, bytes), bytes);
    atomic_store_explicit(&rings[peer].taken, ++received, memory_order_release);
    return bytes;
}

void ring_exchange(const char *data, size_t to_send, char *into, size_t to_receive) {
    for (size_t out = 0, in = 0; out < to_send || in < to_receive;) {
        if (out < to_send) out += push(data + out, to_send - out);
        if (in < to_receive) in += pop(into + in, to_receive - in);
    }
}
