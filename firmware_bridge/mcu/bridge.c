#include "bridge.h"

#include "messages.h"
#include "number.h"

/* An e-stop counts as pressed for so long after its release, so that the slowest host sees it. */
#define ESTOP_STRETCH_US 100000u

/* The control loop */

static void read_inputs(bridge *self)
{
    const bridge_port *port = self->port;
    for (unsigned i = 0; i < port->input_count; i++) {
        const bridge_level level = port->read_input(port->context, i);
        self->known = mask_with(self->known, i, level != BRIDGE_UNREADABLE);
        self->closed = mask_with(self->closed, i, level == BRIDGE_CLOSED);
        if (level != BRIDGE_CLOSED) {
            self->opened_us[i] = self->now_us;
            self->lately_open = mask_with(self->lately_open, i, true);
        } else if ((uint32_t)(self->now_us - self->opened_us[i]) >= ESTOP_STRETCH_US) {
            self->lately_open = mask_with(self->lately_open, i, false);
        }
    }
}

static void guard(bridge *self, joint *one)
{
    const bool pressed = (self->lately_open & (one->limits.estops | self->session.estops)) != 0;
    joint_guard(one, pressed, self->now_us);
}

static void sense(bridge *self)
{
    const bridge_port *port = self->port;
    const float unmeasured = number_from_bits(NUMBER_NAN_BITS);
    self->now_us = port->now_us(port->context);
    read_inputs(self);
    for (unsigned i = 0; i < port->joint_count; i++) {
        bridge_reading reading = {unmeasured, unmeasured, unmeasured, unmeasured, unmeasured, 0};
        const bool was_read = port->read_joint(port->context, i, &reading);
        joint_observe(&self->joints[i], was_read ? &reading : NULL);
        guard(self, &self->joints[i]); /* before any order, which could feed an expired watchdog */
    }
}

static void act(bridge *self)
{
    const bridge_port *port = self->port;
    for (unsigned i = 0; i < port->joint_count; i++) {
        joint *one = &self->joints[i];
        guard(self, one); /* after any order too, which could have enabled it */
        port->drive_joint(port->context, i, one->mode == JOINT_ON, joint_torque_nm(one));
    }
}

static bool stream_is_due(const bridge *self, uint32_t now_us)
{
    return self->session.stream_us && !number_is_after(self->stream_due_us, now_us);
}

static void stream(bridge *self)
{
    const bridge_port *port = self->port;
    const bridge_session *session = &self->session;
    self->stream_due_us += session->stream_us;
    if (stream_is_due(self, self->now_us)) { /* it has fallen behind: no burst to catch up */
        self->stream_due_us = self->now_us + session->stream_us;
    }
    bridge_imu sample = {{0}, {0}, {0}};
    const bool is_new = port->imu != BRIDGE_NO_IMU && port->read_imu(port->context, &sample);
    const uint16_t pressed = self->lately_open & session->estops;
    message_send_sensors(self, self->known | pressed, self->closed & (uint16_t)~pressed,
                         is_new ? &sample : NULL);
}

/* The host's messages */

/* The next id depends on the microsecond at which the claim came. So even with a seed that never
 * changes, playing back a whole conversation does not open the session that its orders name.
 */
static uint32_t next_session_id(const bridge *self, uint32_t sequence)
{
    const uint32_t parts[] = {self->session.id, sequence, self->now_us};
    uint8_t bytes[sizeof parts];
    for (unsigned i = 0; i < sizeof bytes; i++) {
        bytes[i] = (uint8_t)(parts[i / 4u] >> (i % 4u * 8u));
    }
    return frame_crc32(bytes, sizeof bytes);
}

static void on_claim(bridge *self, const message_header *header, frame_reader *body)
{
    bridge_session session = {
        .id = next_session_id(self, header->sequence),
        .sequence = header->sequence,
        .is_claimed = true,
    };
    const bool is_sound = message_read_claim(body, self->port, &session);
    if (is_sound) {
        self->session = session;
        self->stream_due_us = self->now_us;
    }
    message_send_info(self, header->sequence, is_sound);
}

/* Switching off is never refused. Damping is as safe late as early, so lateness spares it. */
static message_verdict obey(bridge *self, const message_order *order, bool is_late,
                            uint32_t timeout_us)
{
    const bridge_session *session = &self->session;
    message_verdict verdict = OBEYED;
    for (unsigned i = 0; i < self->port->joint_count; i++) {
        joint *one = &self->joints[i];
        const joint_law *law = &order->laws[i];
        const joint_limits limits = {session->cap_nm[i], timeout_us, session->estops};
        if (mask_has(order->clear, i)) {
            one->faults = one->reading.faults;
        }
        if (mask_has(order->off, i)) {
            joint_switch_off(one, JOINT_OFF);
        } else if (mask_has(order->command, i)) {
            if (!joint_law_is_sane(law)) {
                verdict = REFUSED_VALUE;
            } else if (is_late && !joint_law_only_damps(law)) {
                verdict = REFUSED_LATE;
            } else {
                joint_command(one, law, limits, self->now_us);
            }
        } else if (mask_has(order->enable, i)) {
            if (is_late) {
                verdict = REFUSED_LATE;
            } else {
                joint_enable(one, limits, self->now_us);
            }
        }
    }
    return verdict;
}

static void on_order(bridge *self, const message_header *header, const message_order *order)
{
    bridge_session *session = &self->session;
    if (!number_is_after(header->sequence, session->sequence)) {
        return;
    }
    session->sequence = header->sequence;
    const bool is_late = number_is_after(self->now_us, header->time_us + session->max_late_us);
    const message_verdict verdict =
        session->stop_order ? REFUSED_AFTER_STOP_ORDER
                           : obey(self, order, is_late, session->timeout_us);
    act(self);
    message_send_state(self, header->sequence, verdict);
}

/* These are made long before they are sent, by a guardian that reads nothing and repeats itself.
 * So they have no deadline, and their sequence only says which of the two they are. In return
 * they enable nothing, and no order is obeyed after them. What the final one commands is left to
 * hold by itself.
 */
static void on_stop_order(bridge *self, uint32_t which, message_order *order)
{
    bridge_session *session = &self->session;
    if ((which == STOP_ORDER_FIRST || which == STOP_ORDER_FINAL) && which >= session->stop_order) {
        session->stop_order = (uint8_t)which;
        order->clear = order->enable = 0;
        obey(self, order, false, which == STOP_ORDER_FINAL ? 0 : session->timeout_us);
        act(self);
    }
}

static void on_frame(bridge *self, frame_reader *reader)
{
    const message_header header = message_read_header(reader);
    if (header.kind & MESSAGE_FROM_BOARD) { /* an echo: answering it would never end */
        return;
    }
    sense(self);
    message_order order;
    const bool is_ours = header.version == MESSAGE_VERSION && header.session == self->session.id;
    const bool is_order = header.kind == MESSAGE_ORDER || header.kind == MESSAGE_STOP_ORDER;
    if (is_ours && header.kind == MESSAGE_CLAIM) {
        on_claim(self, &header, reader);
    } else if (!(is_ours && is_order && self->session.is_claimed &&
                 message_read_order(reader, self->port, &order))) {
        message_send_info(self, header.sequence, false); /* a hello, or a host that needs one */
    } else if (header.kind == MESSAGE_ORDER) {
        on_order(self, &header, &order);
    } else {
        on_stop_order(self, header.sequence, &order);
    }
}

/* The public functions */

static bool is_complete(const bridge_port *port)
{
    if (port->joint_count > BRIDGE_MAX_JOINTS || port->input_count > BRIDGE_MAX_INPUTS) {
        return false;
    }
    for (unsigned i = 0; i < port->joint_count; i++) {
        if (!number_is_sane(port->max_torque_nm[i]) || port->max_torque_nm[i] <= 0) {
            return false;
        }
    }
    return port->now_us && port->send && port->step_us && port->imu <= BRIDGE_IMU_FUSED &&
           (!port->joint_count || (port->read_joint && port->drive_joint)) &&
           (!port->input_count || port->read_input) && (!port->imu || port->read_imu);
}

bool bridge_init(bridge *self, const bridge_port *port, uint32_t seed)
{
    if (!is_complete(port)) {
        return false;
    }
    *self = (bridge){0};
    self->port = port;
    self->session.id = seed;
    act(self);
    return true;
}

void bridge_receive(bridge *self, const uint8_t *bytes, size_t count)
{
    frame_reader reader;
    for (size_t i = 0; i < count; i++) {
        if (frame_take(&self->inbox, bytes[i], &reader)) {
            on_frame(self, &reader);
        }
    }
}

void bridge_step(bridge *self)
{
    sense(self);
    act(self);
    if (stream_is_due(self, self->now_us)) {
        stream(self);
    }
}

bool bridge_wants_sample(const bridge *self)
{
    return stream_is_due(self, self->port->now_us(self->port->context));
}
