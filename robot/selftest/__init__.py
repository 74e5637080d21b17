"""`reflexarc selftest`: proving on the devices themselves what the drivers assume of them."""
