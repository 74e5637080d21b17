"""What the drivers do and learn while they set motors up."""

from reflexarc.hil.emulators.robstride import RobstrideEmulator


def facts_of(session):
    return session.loop._backend.motors.facts.of


def is_on_trial(motor):
    """A timeout that cannot be read is tried with the motor on, but limp and capped as well."""
    if not isinstance(motor, RobstrideEmulator):
        return False
    return motor.shaft.watched.cap_nm < 0.011 and motor.shaft.watched.law is None
