"""The demo robot: its files, as they ship in the package."""
