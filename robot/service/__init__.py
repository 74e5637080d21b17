"""What a release runs on the robot, under systemd."""
