"""`reflexarc check`: all that can be known about a robot and a policy without torque."""
