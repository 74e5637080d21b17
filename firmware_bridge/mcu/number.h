/* Floats are judged by their bits, so that no compiler flag can take a check away. */
#ifndef BRIDGE_NUMBER_H
#define BRIDGE_NUMBER_H

#include <stdbool.h>
#include <stdint.h>

#define NUMBER_NAN_BITS 0x7FC00000u
#define NUMBER_LARGEST 1e9f /* beyond any robot, and small enough that no product overflows */

typedef char number_needs_32_bit_floats[sizeof(float) == sizeof(uint32_t) ? 1 : -1];

typedef union {
    float value;
    uint32_t bits;
} number;

static inline uint32_t number_bits(float value)
{
    return (number){.value = value}.bits;
}

static inline float number_from_bits(uint32_t bits)
{
    return (number){.bits = bits}.value;
}

/* False for NaN and the infinities too. */
static inline bool number_is_sane(float value)
{
    return (number_bits(value) & 0x7FFFFFFFu) <= number_bits(NUMBER_LARGEST);
}

/* For counts and times that wrap at 2^32. */
static inline bool number_is_after(uint32_t later, uint32_t earlier)
{
    return later != earlier && (uint32_t)(later - earlier) < 0x80000000u;
}

#endif
