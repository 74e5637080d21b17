"""What position servos share, and the driver of their half-duplex line."""
