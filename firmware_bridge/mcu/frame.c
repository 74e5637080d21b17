#include "frame.h"

#include "number.h"

#define CRC32_POLYNOMIAL 0xEDB88320u /* IEEE 802.3, reflected */
#define LONGEST_BLOCK 0xFFu          /* the COBS code for 254 bytes with no zero after them */

/* Four bits at a time, from a table that the compiler works out. */
#define CRC_BIT(c) (((c) >> 1) ^ ((c) % 2u * CRC32_POLYNOMIAL))
#define CRC_NIBBLE(n) CRC_BIT(CRC_BIT(CRC_BIT(CRC_BIT(n))))
#define CRC_ROW(n) CRC_NIBBLE(n), CRC_NIBBLE(n + 1u), CRC_NIBBLE(n + 2u), CRC_NIBBLE(n + 3u)

uint32_t frame_crc32(const uint8_t *bytes, size_t count)
{
    static const uint32_t table[16] = {CRC_ROW(0u), CRC_ROW(4u), CRC_ROW(8u), CRC_ROW(12u)};
    uint32_t crc = UINT32_MAX;
    for (size_t i = 0; i < count; i++) {
        crc ^= bytes[i];
        crc = (crc >> 4) ^ table[crc & 15u];
        crc = (crc >> 4) ^ table[crc & 15u];
    }
    return ~crc;
}

/* In place. Returns the new length, or 0 if a block runs past the end. */
static size_t unstuff(uint8_t *bytes, size_t count)
{
    size_t from = 0, to = 0;
    while (from < count) {
        const size_t code = bytes[from], end = from + code;
        if (end > count) {
            return 0;
        }
        for (from++; from < end; from++) {
            bytes[to++] = bytes[from];
        }
        if (code != LONGEST_BLOCK && end < count) {
            bytes[to++] = 0;
        }
    }
    return to;
}

static size_t stuff(const uint8_t *bytes, size_t count, uint8_t *out)
{
    size_t code_at = 0, to = 1;
    for (size_t from = 0; from < count; from++) {
        if (bytes[from] != 0) {
            out[to++] = bytes[from];
        }
        if (bytes[from] == 0 || to - code_at == LONGEST_BLOCK) {
            out[code_at] = (uint8_t)(to - code_at);
            code_at = to++;
        }
    }
    out[code_at] = (uint8_t)(to - code_at);
    return to;
}

bool frame_take(frame_inbox *inbox, uint8_t byte, frame_reader *payload)
{
    if (byte != 0) {
        if (inbox->count < FRAME_MAX_STUFFED) {
            inbox->bytes[inbox->count] = byte;
        }
        if (inbox->count <= FRAME_MAX_STUFFED) {
            inbox->count++;
        }
        return false;
    }
    const size_t count = inbox->count > FRAME_MAX_STUFFED ? 0 : unstuff(inbox->bytes, inbox->count);
    inbox->count = 0;
    if (count <= FRAME_CRC_BYTES) {
        return false;
    }
    *payload = (frame_reader){inbox->bytes, count - FRAME_CRC_BYTES, false};
    frame_reader crc = {inbox->bytes + payload->left, FRAME_CRC_BYTES, false};
    return frame_get(&crc, FRAME_CRC_BYTES) == frame_crc32(payload->next, payload->left);
}

uint32_t frame_get(frame_reader *reader, unsigned size)
{
    uint32_t value = 0;
    if (reader->left < size) {
        reader->overrun = true;
        return 0;
    }
    for (unsigned i = 0; i < size; i++) {
        value |= (uint32_t)*reader->next++ << (8u * i);
    }
    reader->left -= size;
    return value;
}

float frame_get_float(frame_reader *reader)
{
    return number_from_bits(frame_get(reader, 4));
}

bool frame_was_read_exactly(const frame_reader *reader)
{
    return reader->left == 0 && !reader->overrun;
}

void frame_put(frame_writer *writer, uint32_t value, unsigned size)
{
    for (unsigned i = 0; i < size && writer->count < sizeof writer->payload; i++) {
        writer->payload[writer->count++] = (uint8_t)(value >> (8u * i));
    }
}

void frame_put_floats(frame_writer *writer, const float *values, unsigned count)
{
    for (unsigned i = 0; i < count; i++) {
        frame_put(writer, number_bits(values[i]), 4);
    }
}

size_t frame_finish(frame_writer *writer)
{
    frame_put(writer, frame_crc32(writer->payload, writer->count), FRAME_CRC_BYTES);
    const size_t stuffed = stuff(writer->payload, writer->count, writer->wire + 1);
    /* The first zero ends whatever noise or half-sent frame came before. */
    writer->wire[0] = writer->wire[stuffed + 1] = 0;
    writer->count = 0;
    return stuffed + 2;
}
