/* What a board supplies. This and bridge.h are all that a port needs to read.
 *
 * Units are SI, at the motor's shaft. None of the functions may wait.
 */
#ifndef BRIDGE_PORT_H
#define BRIDGE_PORT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define BRIDGE_MAX_JOINTS 16u /* each has one bit in a mask */
#define BRIDGE_MAX_INPUTS 16u

typedef enum { BRIDGE_NO_IMU, BRIDGE_IMU_RATES, BRIDGE_IMU_FUSED } bridge_imu_kind;
typedef enum { BRIDGE_OPEN, BRIDGE_CLOSED, BRIDGE_UNREADABLE } bridge_level;

enum {
    BRIDGE_OVERCURRENT = 1,
    BRIDGE_OVERTEMPERATURE = 2,
    BRIDGE_UNDERVOLTAGE = 4,
    BRIDGE_OTHER_FAULT = 8
};

typedef struct {
    float position_rad; /* counts whole turns: it must not wrap */
    float velocity_rad_s;
    float torque_nm;     /* measured, or else the last one that was set */
    float temperature_c; /* leave this and the next alone if they are not measured */
    float supply_v;
    uint8_t faults; /* any of them switches the joint off until the host clears it */
} bridge_reading;

/* In the sensor's own axes. */
typedef struct {
    float angular_velocity_rad_s[3];
    float acceleration_m_s2[3]; /* what it feels: +9.81 upwards at rest */
    float orientation[4];       /* wxyz, from its axes to a z-up world. BRIDGE_IMU_FUSED only */
} bridge_imu;

typedef struct {
    uint8_t joint_count;
    uint8_t input_count;
    uint8_t imu;      /* a bridge_imu_kind */
    bool emulated;    /* false on anything that can move a real motor */
    uint32_t step_us; /* how often bridge_step is called */
    float max_torque_nm[BRIDGE_MAX_JOINTS]; /* no host can raise these */

    void *context; /* passed to each function. Those that the board has no use for may be NULL */

    /* Runs freely, and wraps at 2^32. */
    uint32_t (*now_us)(void *context);
    /* Copy one frame into a send queue, or drop it if there is no room. */
    void (*send)(void *context, const uint8_t *bytes, size_t count);
    /* False if the position is not known, as before homing. That switches the joint off. */
    bool (*read_joint)(void *context, unsigned joint, bridge_reading *reading);
    /* While it is not `on`, the power stage must be off. */
    void (*drive_joint)(void *context, unsigned joint, bool on, float torque_nm);
    /* False if no new sample has come since the last call. */
    bool (*read_imu)(void *context, bridge_imu *sample);
    /* A cut wire must read as open. */
    bridge_level (*read_input)(void *context, unsigned input);
} bridge_port;

#endif
