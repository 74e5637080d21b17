/* The reflexarc bridge: joints, an IMU and digital inputs behind one serial line.
 *
 * Portable C99 with no heap and no globals. docs/bridge.md is the manual.
 * Call these functions from one thread of control: none may interrupt another.
 */
#ifndef BRIDGE_H
#define BRIDGE_H

#include "frame.h"
#include "joint.h"
#include "port.h"

/* What a host has asked for. It lasts until the next claim, or a restart. */
typedef struct {
    uint32_t id;
    uint32_t sequence; /* of the newest order */
    uint32_t streamed; /* how many sensor frames have been sent */
    uint32_t timeout_us, max_late_us, stream_us;
    float cap_nm[BRIDGE_MAX_JOINTS];
    uint16_t estops;
    uint8_t stop_order; /* the latest that has been heard, or 0 */
    bool is_claimed;
} bridge_session;

/* Its members are private. */
typedef struct {
    const bridge_port *port;
    bridge_session session;
    joint joints[BRIDGE_MAX_JOINTS];
    uint32_t now_us, stream_due_us;
    uint32_t opened_us[BRIDGE_MAX_INPUTS]; /* when each input was last seen not to be closed */
    uint16_t known, closed, lately_open;
    frame_inbox inbox;
    frame_writer writer;
} bridge;

/* Switches every joint off. The port must outlive the bridge. `seed` should differ from one start
 * to the next: a random number, or a count of starts. Returns false for a port that is incomplete
 * or too large, and the bridge must then not be used.
 */
bool bridge_init(bridge *self, const bridge_port *port, uint32_t seed);

/* Give it the bytes from the host as soon as they come, in pieces of any size. */
void bridge_receive(bridge *self, const uint8_t *bytes, size_t count);

/* Call it every `step_us`: it runs the PD loops and the watchdog, and streams the sensors. */
void bridge_step(bridge *self);

/* Whether a step now would read the IMU. For ports that fetch a sample only on demand. */
bool bridge_wants_sample(const bridge *self);

#endif
