"""From a MuJoCo model or a URDF to a robot file."""
