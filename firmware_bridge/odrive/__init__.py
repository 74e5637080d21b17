"""ODrive controllers on CANSimple, with firmware 0.5 or 0.6."""
