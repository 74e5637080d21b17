"""Brings the CAN interfaces up at boot. The installed unit finds it here in every release."""
