/* A bare ring in shared memory each way between two ranks: what moving the bytes costs, with no
 * matching, requests or checks. Each chunk has a ready flag, and credits are read only when needed. */
#include "race.h"
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#ifdef __x86_64__
#include <immintrin.h>
#endif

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
static enum { LIBC = 'c', VECTORS = 'v', STREAMING = 's' } copying;
static size_t slots, sent, credit, received;

void use_ring(const char *style) {
    char *letter;
    size_t chunk = ring_chunk = strtoul(style, &letter, 10);
    if (!chunk) return;
    copying = *letter;
    if (!*letter || !strchr("cvs", *letter)) fail("a ring is a chunk size and then c, v or s, as in 8192v");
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

#ifdef __x86_64__
/* Copies whole lines, and returns how many bytes that made. Streaming stores go past the caches. */
__attribute__((target("avx"))) static size_t copy_lines(char *into, const char *from, size_t bytes, bool streaming) {
    size_t at = 0;
    for (; at + LINE <= bytes; at += LINE) {
        __m256i *line = (__m256i *)(into + at);
        __m256i low = _mm256_loadu_si256((const __m256i *)(from + at));
        __m256i high = _mm256_loadu_si256((const __m256i *)(from + at) + 1);
        if (streaming) _mm256_stream_si256(line, low), _mm256_stream_si256(line + 1, high);
        else _mm256_storeu_si256(line, low), _mm256_storeu_si256(line + 1, high);
    }
    if (streaming) _mm_sfence();
    return at;
}
#else
#define copy_lines(into, from, bytes, streaming) ((void)(streaming), 0)
#endif

static inline void copy(char *into, const char *from, size_t bytes, bool streaming) {
    size_t done = copying == LIBC || bytes < LINE ? 0 : copy_lines(into, from, bytes, streaming);
    if (done < bytes) memcpy(into + done, from + done, bytes - done);
}

/* These two move at most one chunk, and return its length. */

static inline size_t push(const char *data, size_t left) {
    if (sent == credit) credit = atomic_load_explicit(&rings[rank].taken, memory_order_acquire) + slots;
    if (sent == credit) return 0;
    size_t bytes = left < ring_chunk ? left : ring_chunk;
    struct slot *slot = slot_of(rank, sent);
    copy(payload(slot, bytes), data, bytes, copying == STREAMING);
    atomic_store_explicit(&slot->ready, ++sent, memory_order_release);
    return bytes;
}

static inline size_t pop(char *into, size_t left) {
    struct slot *slot = slot_of(peer, received);
    if (atomic_load_explicit(&slot->ready, memory_order_acquire) <= received) return 0;
    size_t bytes = left < ring_chunk ? left : ring_chunk;
    copy(into, payload(slot, bytes), bytes, false);
    atomic_store_explicit(&rings[peer].taken, ++received, memory_order_release);
    return bytes;
}

void ring_exchange(const char *data, size_t to_send, char *into, size_t to_receive) {
    for (size_t out = 0, in = 0; out < to_send || in < to_receive;) {
        if (out < to_send) out += push(data + out, to_send - out);
        if (in < to_receive) in += pop(into + in, to_receive - in);
    }
}
