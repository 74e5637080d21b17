"""Playing a recording on the twin: to measure how far the two are apart, and for a video."""
