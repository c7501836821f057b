/* Reductions on what Rust has no type for, and on pairs without their padding. */
#include <float.h>
#include <stddef.h>
#include <string.h>

/* Sets each right[i] = left[i] · right[i]. The operands need not be aligned. */
typedef void kernel(const char *left, char *right, size_t bytes);

/* In the order of collectives::Operation. A type's table has a null where one is not defined. */
enum { SUM, PRODUCT, MIN, MAX, AND, OR, XOR, BIT_AND, BIT_OR, BIT_XOR, MIN_LOC, MAX_LOC, OPERATIONS };
#define TABLE(name) kernel *const tenon_##name[OPERATIONS]

#define KERNEL(type, operation, result)                                            \
    static void type##_##operation(const char *left, char *right, size_t bytes) {  \
        for (size_t at = 0; at < bytes; at += sizeof(type)) {                      \
            type a, b;                                                             \
            memcpy(&a, left + at, sizeof a);                                       \
            memcpy(&b, right + at, sizeof b);                                      \
            b = result;                                                            \
            memcpy(right + at, &b, sizeof b);                                      \
        }                                                                          \
    }

#define ORDERED(type) KERNEL(type, min, b < a ? b : a) KERNEL(type, max, b > a ? b : a)
#define FIELD(type) KERNEL(type, sum, a + b) KERNEL(type, product, a * b)

/* A real type, and its complex type. */
#define REAL(name, c_type)                                                                       \
    typedef c_type name;                                                                         \
    typedef struct { name re, im; } name##_complex;                                              \
    FIELD(name) ORDERED(name)                                                                    \
    KERNEL(name##_complex, sum, ((name##_complex){a.re + b.re, a.im + b.im}))                    \
    KERNEL(name##_complex, product,                                                              \
           ((name##_complex){a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re}))             \
    TABLE(name) = {name##_sum, name##_product, name##_min, name##_max};                          \
    TABLE(name##_complex) = {name##_complex_sum, name##_complex_product};
#define ABSENT(name) TABLE(name) = {0}; TABLE(name##_complex) = {0};

REAL(extended, long double)

#if LDBL_MANT_DIG == 113
REAL(quad, long double)
#elif defined __SIZEOF_FLOAT128__
REAL(quad, __float128)
#else
ABSENT(quad)
#endif

#ifdef __FLT16_MANT_DIG__
REAL(half, _Float16)
#else
ABSENT(half)
#endif

/* Only the order needs a sign, and unsigned arithmetic wraps. */
typedef __int128 i128;
typedef unsigned __int128 u128;
FIELD(u128) ORDERED(i128)
KERNEL(u128, and, a && b) KERNEL(u128, or, a || b) KERNEL(u128, xor, !a != !b)
KERNEL(u128, bit_and, a & b) KERNEL(u128, bit_or, a | b) KERNEL(u128, bit_xor, a ^ b)
TABLE(integer16) = {u128_sum, u128_product, i128_min, i128_max, u128_and,
                    u128_or,  u128_xor,     u128_bit_and, u128_bit_or, u128_bit_xor};
TABLE(logical16) = {[AND] = u128_and, [OR] = u128_or, [XOR] = u128_xor};

#define WINS(better) (b.value better a.value || (b.value == a.value && b.index < a.index))
#define PAIR(name, c_type)                                                      \
    typedef struct __attribute__((packed)) { c_type value; int index; } name;   \
    KERNEL(name, min, WINS(<) ? b : a) KERNEL(name, max, WINS(>) ? b : a)       \
    TABLE(name) = {[MIN_LOC] = name##_min, [MAX_LOC] = name##_max};

PAIR(short_int, short)
PAIR(long_int, long)
PAIR(double_int, double)
PAIR(extended_int, long double)
