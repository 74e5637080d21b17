"""What reads a recording: replay, reports and the drift baseline. None of it needs the twin."""
