/* One joint: its PD law, its torque cap and its watchdog. No I/O. */
#ifndef BRIDGE_JOINT_H
#define BRIDGE_JOINT_H

#include "port.h"

typedef enum {
    JOINT_OFF,
    JOINT_ON,
    /* Off too, and why. */
    JOINT_TIMED_OUT,
    JOINT_ESTOPPED,
    JOINT_LOST_READING
} joint_mode;

typedef struct {
    float position_rad, velocity_rad_s, kp, kd, torque_nm;
} joint_law;

/* A joint keeps these until a host next commands it, so a new host disturbs none that it finds. */
typedef struct {
    float cap_nm;
    uint32_t timeout_us; /* 0 for none */
    uint16_t estops;     /* the inputs that switch it off */
} joint_limits;

typedef struct {
    joint_law law;
    joint_limits limits;
    bridge_reading reading;
    uint32_t fed_us;
    uint32_t commands; /* how many it has obeyed */
    uint8_t mode;      /* a joint_mode */
    uint8_t faults;    /* latched */
    uint8_t outages;   /* how often its reading was lost, and with it perhaps its turns */
    bool has_reading;
} joint;

bool joint_law_is_sane(const joint_law *law);
bool joint_law_only_damps(const joint_law *law);

/* `reading` is NULL if there is none. */
void joint_observe(joint *self, const bridge_reading *reading);
void joint_guard(joint *self, bool estop_pressed, uint32_t now_us);
float joint_torque_nm(const joint *self);

/* It starts limp. */
void joint_enable(joint *self, joint_limits limits, uint32_t now_us);
/* A joint that is off ignores it. */
void joint_command(joint *self, const joint_law *law, joint_limits limits, uint32_t now_us);
void joint_switch_off(joint *self, joint_mode why);

#endif
