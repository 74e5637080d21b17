/* Frames: a zero, then COBS of the payload and its CRC-32, then a zero. Little-endian fields. */
#ifndef BRIDGE_FRAME_H
#define BRIDGE_FRAME_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define FRAME_MAX_PAYLOAD 400u
#define FRAME_CRC_BYTES 4u
#define FRAME_MAX_STUFFED (FRAME_MAX_PAYLOAD + FRAME_CRC_BYTES + 2u) /* COBS adds 1 in 254 */

/* A payload being read. Reading past its end gives zeros, and is remembered. */
typedef struct {
    const uint8_t *next;
    size_t left;
    bool overrun;
} frame_reader;

typedef struct {
    uint8_t bytes[FRAME_MAX_STUFFED];
    size_t count; /* stops at one more than fits */
} frame_inbox;

typedef struct {
    uint8_t payload[FRAME_MAX_PAYLOAD + FRAME_CRC_BYTES];
    size_t count;
    uint8_t wire[FRAME_MAX_STUFFED + 2u];
} frame_writer;

uint32_t frame_crc32(const uint8_t *bytes, size_t count);

/* True if this byte ends a sound frame. The reader is then valid until the next call. */
bool frame_take(frame_inbox *inbox, uint8_t byte, frame_reader *payload);
uint32_t frame_get(frame_reader *reader, unsigned size);
float frame_get_float(frame_reader *reader);
bool frame_was_read_exactly(const frame_reader *reader);

void frame_put(frame_writer *writer, uint32_t value, unsigned size);
void frame_put_floats(frame_writer *writer, const float *values, unsigned count);
/* Fills `wire`, returns its length, and leaves the writer empty for the next frame. */
size_t frame_finish(frame_writer *writer);

#endif
