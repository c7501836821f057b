/* Data that differs with its seed and position, so that old or misplaced bytes show. */

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

static inline uint64_t pattern(uint64_t seed, size_t index)
{
    return (seed + 1) * 0x9e3779b97f4a7c15u + index;
}

static inline void fill(void *buffer, size_t bytes, uint64_t seed)
{
    for (size_t i = 0; i < bytes / 8; i++)
        ((uint64_t *)buffer)[i] = pattern(seed, i);
}

static inline bool holds(const void *buffer, size_t bytes, uint64_t seed)
{
    for (size_t i = 0; i < bytes / 8; i++)
        if (((const uint64_t *)buffer)[i] != pattern(seed, i))
            return false;
    return true;
}
