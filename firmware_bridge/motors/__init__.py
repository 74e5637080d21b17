"""What all motors share, and the driver of a CAN bus."""
