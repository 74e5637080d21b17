/* The messages, field by field. firmware_bridge/bridge/protocol.py is their other end. */
#ifndef BRIDGE_MESSAGES_H
#define BRIDGE_MESSAGES_H

#include "bridge.h"

#define MESSAGE_VERSION 1u
#define MESSAGE_FROM_BOARD 0x80u /* in the kind, in every version */

enum {
    MESSAGE_HELLO = 1,
    MESSAGE_CLAIM,
    MESSAGE_ORDER,
    MESSAGE_STOP_ORDER,
    MESSAGE_INFO = MESSAGE_FROM_BOARD + 1,
    MESSAGE_STATE,
    MESSAGE_SENSORS
};

enum { STOP_ORDER_FIRST = 1, STOP_ORDER_FINAL };

typedef enum { OBEYED, REFUSED_LATE, REFUSED_VALUE, REFUSED_AFTER_STOP_ORDER } message_verdict;

typedef struct {
    uint32_t version, kind, session, sequence, time_us;
} message_header;

typedef struct {
    uint16_t off, clear, enable, command; /* masks of joints */
    joint_law laws[BRIDGE_MAX_JOINTS];
} message_order;

static inline bool mask_has(uint16_t mask, unsigned index)
{
    return ((unsigned)mask >> index & 1u) != 0;
}

static inline uint16_t mask_with(uint16_t mask, unsigned index, bool is_set)
{
    return (uint16_t)(is_set ? mask | 1u << index : mask & ~(1u << index));
}

message_header message_read_header(frame_reader *reader);
/* These two return false for a message that does not suit the board. */
bool message_read_claim(frame_reader *reader, const bridge_port *port, bridge_session *session);
bool message_read_order(frame_reader *reader, const bridge_port *port, message_order *order);

void message_send_info(bridge *self, uint32_t sequence, bool grants_claim);
void message_send_state(bridge *self, uint32_t sequence, message_verdict verdict);
/* `sample` is NULL if there is no new one. */
void message_send_sensors(bridge *self, uint16_t known, uint16_t closed, const bridge_imu *sample);

#endif
