"""Times builds on their devices, and compares those times."""
