"""WitMotion IMUs (WT901, JY901, HWT905), which stream 11-byte frames over a serial line."""
