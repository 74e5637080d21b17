"""The bridge: a microcontroller of your own, running the firmware in firmware_bridge/mcu."""
