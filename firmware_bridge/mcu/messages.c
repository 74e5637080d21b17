#include "messages.h"

#include "number.h"

#define LONGEST_US 0x7FFFFFFFu /* a longer time could not be told from a wrap */

enum { INFO_EMULATED = 1, INFO_CLAIMED = 2, INFO_GRANTS_CLAIM = 4 };

message_header message_read_header(frame_reader *reader)
{
    message_header header;
    header.version = frame_get(reader, 1);
    header.kind = frame_get(reader, 1);
    header.session = frame_get(reader, 4);
    header.sequence = frame_get(reader, 4);
    header.time_us = frame_get(reader, 4);
    return header;
}

bool message_read_claim(frame_reader *reader, const bridge_port *port, bridge_session *session)
{
    session->timeout_us = frame_get(reader, 4);
    session->max_late_us = frame_get(reader, 4);
    session->stream_us = frame_get(reader, 4);
    session->estops = (uint16_t)frame_get(reader, 2);
    for (unsigned i = 0; i < port->joint_count; i++) {
        const float cap_nm = frame_get_float(reader), most_nm = port->max_torque_nm[i];
        if (!number_is_sane(cap_nm) || cap_nm < 0) {
            return false;
        }
        session->cap_nm[i] = cap_nm < most_nm ? cap_nm : most_nm;
    }
    return frame_was_read_exactly(reader) && (uint32_t)session->estops >> port->input_count == 0 &&
           (session->timeout_us | session->max_late_us | session->stream_us) <= LONGEST_US;
}

bool message_read_order(frame_reader *reader, const bridge_port *port, message_order *order)
{
    order->off = (uint16_t)frame_get(reader, 2);
    order->clear = (uint16_t)frame_get(reader, 2);
    order->enable = (uint16_t)frame_get(reader, 2);
    order->command = (uint16_t)frame_get(reader, 2);
    for (unsigned i = 0; i < port->joint_count; i++) {
        if (mask_has(order->command, i)) {
            joint_law *law = &order->laws[i];
            law->position_rad = frame_get_float(reader);
            law->velocity_rad_s = frame_get_float(reader);
            law->kp = frame_get_float(reader);
            law->kd = frame_get_float(reader);
            law->torque_nm = frame_get_float(reader);
        }
    }
    const uint32_t named = order->off | order->clear | order->enable | order->command;
    return frame_was_read_exactly(reader) && named >> port->joint_count == 0;
}

static frame_writer *begin(bridge *self, uint32_t kind, uint32_t sequence)
{
    frame_writer *writer = &self->writer;
    frame_put(writer, MESSAGE_VERSION, 1);
    frame_put(writer, kind, 1);
    frame_put(writer, self->session.id, 4);
    frame_put(writer, sequence, 4);
    frame_put(writer, self->now_us, 4);
    return writer;
}

static void finish(bridge *self)
{
    self->port->send(self->port->context, self->writer.wire, frame_finish(&self->writer));
}

void message_send_info(bridge *self, uint32_t sequence, bool grants_claim)
{
    const bridge_port *port = self->port;
    frame_writer *writer = begin(self, MESSAGE_INFO, sequence);
    const int flags = port->emulated * INFO_EMULATED | self->session.is_claimed * INFO_CLAIMED |
                      grants_claim * INFO_GRANTS_CLAIM;
    frame_put(writer, (uint32_t)flags, 1);
    frame_put(writer, port->imu, 1);
    frame_put(writer, port->input_count, 1);
    frame_put(writer, port->step_us, 4);
    frame_put_floats(writer, port->max_torque_nm, port->joint_count);
    finish(self);
}

void message_send_state(bridge *self, uint32_t sequence, message_verdict verdict)
{
    frame_writer *writer = begin(self, MESSAGE_STATE, sequence);
    frame_put(writer, verdict, 1);
    for (unsigned i = 0; i < self->port->joint_count; i++) {
        const joint *one = &self->joints[i];
        if (one->has_reading) {
            const bridge_reading *reading = &one->reading;
            const float values[] = {reading->position_rad, reading->velocity_rad_s,
                                    reading->torque_nm, reading->temperature_c, reading->supply_v};
            frame_put(writer, i, 1);
            frame_put(writer, one->mode, 1);
            frame_put(writer, one->faults, 1);
            frame_put(writer, one->outages, 1);
            frame_put_floats(writer, values, 5);
        }
    }
    finish(self);
}

void message_send_sensors(bridge *self, uint16_t known, uint16_t closed, const bridge_imu *sample)
{
    frame_writer *writer = begin(self, MESSAGE_SENSORS, ++self->session.streamed);
    frame_put(writer, known, 2);
    frame_put(writer, closed, 2);
    if (sample) {
        frame_put_floats(writer, sample->angular_velocity_rad_s, 3);
        frame_put_floats(writer, sample->acceleration_m_s2, 3);
        frame_put_floats(writer, sample->orientation, self->port->imu == BRIDGE_IMU_FUSED ? 4 : 0);
    }
    finish(self);
}
