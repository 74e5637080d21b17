"""RobStride and Xiaomi CyberGear motors, on their private 29-bit CAN protocol."""
