"""What the drivers of a session have proved, and what they assume."""


def facts_of(session):
    return session.loop.safety.gate._backend.motors.facts.of
