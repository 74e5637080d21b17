"""Moving joints through test patterns, to record what an actuator model is fitted to."""
