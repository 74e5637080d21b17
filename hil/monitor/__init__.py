"""Checks the seven safety rules from the motors' side of the wire."""
