"""`tune`: searches for faster schedules, starting from those of the level `fast`."""
