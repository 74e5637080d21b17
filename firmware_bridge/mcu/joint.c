#include "joint.h"

#include "number.h"

bool joint_law_is_sane(const joint_law *law)
{
    return number_is_sane(law->position_rad) && number_is_sane(law->velocity_rad_s) &&
           number_is_sane(law->kp) && number_is_sane(law->kd) && number_is_sane(law->torque_nm) &&
           law->kp >= 0 && law->kd >= 0;
}

bool joint_law_only_damps(const joint_law *law)
{
    return law->kp == 0 && law->velocity_rad_s == 0 && law->torque_nm == 0;
}

void joint_observe(joint *self, const bridge_reading *reading)
{
    const bool had_reading = self->has_reading;
    self->has_reading = reading && number_is_sane(reading->position_rad) &&
                        number_is_sane(reading->velocity_rad_s);
    if (self->has_reading) {
        self->reading = *reading;
        self->faults |= reading->faults;
    } else if (had_reading) {
        self->outages++;
    }
}

void joint_guard(joint *self, bool estop_pressed, uint32_t now_us)
{
    const uint32_t timeout_us = self->limits.timeout_us;
    if (estop_pressed) {
        joint_switch_off(self, JOINT_ESTOPPED);
    } else if (!self->has_reading) {
        joint_switch_off(self, JOINT_LOST_READING);
    } else if (self->faults) {
        joint_switch_off(self, JOINT_OFF);
    } else if (timeout_us && (uint32_t)(now_us - self->fed_us) >= timeout_us) {
        joint_switch_off(self, JOINT_TIMED_OUT);
    }
}

float joint_torque_nm(const joint *self)
{
    if (self->mode != JOINT_ON) {
        return 0;
    }
    const joint_law *law = &self->law;
    const float cap_nm = self->limits.cap_nm;
    const float torque_nm = law->kp * (law->position_rad - self->reading.position_rad) +
                            law->kd * (law->velocity_rad_s - self->reading.velocity_rad_s) +
                            law->torque_nm;
    return torque_nm > cap_nm ? cap_nm : torque_nm < -cap_nm ? -cap_nm : torque_nm;
}

void joint_enable(joint *self, joint_limits limits, uint32_t now_us)
{
    if (self->mode != JOINT_ON) {
        self->mode = JOINT_ON;
        self->law = (joint_law){0};
    }
    /* Enabling is repeated while others come up. That keeps no torque from timing out. */
    if (joint_law_only_damps(&self->law) && self->law.kd == 0) {
        self->limits = limits;
        self->fed_us = now_us;
    }
}

void joint_command(joint *self, const joint_law *law, joint_limits limits, uint32_t now_us)
{
    if (self->mode == JOINT_ON) {
        self->law = *law;
        self->limits = limits;
        self->fed_us = now_us;
        self->commands++;
    }
}

void joint_switch_off(joint *self, joint_mode why)
{
    if (self->mode == JOINT_ON) {
        self->mode = (uint8_t)why;
    }
}
