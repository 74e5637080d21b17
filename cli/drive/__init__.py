"""Driving by gamepad or keyboard. Whatever goes wrong, the command comes to rest."""
