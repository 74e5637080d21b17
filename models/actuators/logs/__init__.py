"""Readers for the logs that other tools write."""
