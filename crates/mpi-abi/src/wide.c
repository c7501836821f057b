/* Reductions on long double, for which Rust has no type. */
#include <stddef.h>
#include <string.h>

typedef long double real;
typedef long double _Complex complex;
typedef struct {
    long double value;
    int index;
} pair;

/* Sets each right[i] = left[i] · right[i]. The operands need not be aligned. */
#define KERNEL(name, type, result)                                            \
    void tenon_##name(const char *left, char *right, size_t bytes) {          \
        for (size_t at = 0; at < bytes; at += sizeof(type)) {                 \
            type a, b;                                                        \
            memcpy(&a, left + at, sizeof a);                                  \
            memcpy(&b, right + at, sizeof b);                                 \
            b = result;                                                       \
            memcpy(right + at, &b, sizeof b);                                 \
        }                                                                     \
    }

KERNEL(real_sum, real, a + b)
KERNEL(real_product, real, a * b)
KERNEL(real_min, real, b < a ? b : a)
KERNEL(real_max, real, b > a ? b : a)
KERNEL(complex_sum, complex, a + b)
KERNEL(complex_product, complex, a * b)
KERNEL(pair_min, pair, b.value < a.value || (b.value == a.value && b.index < a.index) ? b : a)
KERNEL(pair_max, pair, b.value > a.value || (b.value == a.value && b.index < a.index) ? b : a)
