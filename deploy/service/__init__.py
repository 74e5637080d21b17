"""Brings the CAN interfaces up at boot. Installed units name this module, whichever release runs."""
