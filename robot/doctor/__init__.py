"""Whether a computer is fit to run a robot. Nothing is changed, and no port is opened."""
