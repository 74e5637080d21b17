"""`reflexarc check`: the offline checks, joined with those that need the drivers or the twin."""
