"""The live terminal view, and the keys that give orders from it."""
