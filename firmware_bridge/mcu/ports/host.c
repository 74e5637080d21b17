/* The port for a PC. Its pins are a struct, which hil/emulators/bridge_firmware.py mirrors. */
#include "../bridge.h"

typedef struct {
    /* In */
    bridge_reading reading;
    bool is_readable;
    /* Out */
    bool on;
    float torque_nm;
    /* What a debugger would show, for the monitor */
    joint_law law;
    float cap_nm;
    uint32_t timeout_us, commands;
} host_joint;

typedef struct {
    uint32_t now_us;
    host_joint joints[BRIDGE_MAX_JOINTS];
    bridge_imu imu;
    bool imu_is_new;
    uint8_t levels[BRIDGE_MAX_INPUTS];
    uint32_t sent_count;
    uint8_t sent[4096];
} host_pins;

typedef struct {
    host_pins pins;
    bridge_port port;
    bridge core;
} host_board;

static uint32_t now_us(void *context)
{
    return ((host_board *)context)->pins.now_us;
}

static void send_frame(void *context, const uint8_t *bytes, size_t count)
{
    host_pins *pins = &((host_board *)context)->pins;
    if (count <= sizeof pins->sent - pins->sent_count) {
        for (size_t i = 0; i < count; i++) {
            pins->sent[pins->sent_count++] = bytes[i];
        }
    }
}

static bool read_joint(void *context, unsigned index, bridge_reading *reading)
{
    const host_joint *pins = &((host_board *)context)->pins.joints[index];
    *reading = pins->reading;
    return pins->is_readable;
}

static void drive_joint(void *context, unsigned index, bool on, float torque_nm)
{
    host_board *board = context;
    host_joint *pins = &board->pins.joints[index];
    const joint *inside = &board->core.joints[index];
    pins->on = on;
    pins->torque_nm = torque_nm;
    pins->law = inside->law;
    pins->cap_nm = inside->limits.cap_nm;
    pins->timeout_us = inside->limits.timeout_us;
    pins->commands = inside->commands;
}

static bool read_imu(void *context, bridge_imu *sample)
{
    host_pins *pins = &((host_board *)context)->pins;
    const bool is_new = pins->imu_is_new;
    *sample = pins->imu;
    pins->imu_is_new = false;
    return is_new;
}

static bridge_level read_input(void *context, unsigned index)
{
    return (bridge_level)((host_board *)context)->pins.levels[index];
}

size_t host_pins_size(void)
{
    return sizeof(host_pins);
}

size_t host_board_size(void)
{
    return sizeof(host_board);
}

bool host_boot(host_board *board, uint8_t joint_count, uint8_t input_count, uint8_t imu,
               uint32_t step_us, const float *max_torque_nm, uint32_t seed)
{
    board->port = (bridge_port){
        .joint_count = joint_count,
        .input_count = input_count,
        .imu = imu,
        .emulated = true,
        .step_us = step_us,
        .context = board,
        .now_us = now_us,
        .send = send_frame,
        .read_joint = read_joint,
        .drive_joint = drive_joint,
        .read_imu = read_imu,
        .read_input = read_input,
    };
    for (unsigned i = 0; i < joint_count && i < BRIDGE_MAX_JOINTS; i++) {
        board->port.max_torque_nm[i] = max_torque_nm[i];
    }
    return bridge_init(&board->core, &board->port, seed);
}

void host_receive(host_board *board, const uint8_t *bytes, size_t count)
{
    bridge_receive(&board->core, bytes, count);
}

void host_step(host_board *board)
{
    bridge_step(&board->core);
}

bool host_wants_sample(const host_board *board)
{
    return bridge_wants_sample(&board->core);
}
