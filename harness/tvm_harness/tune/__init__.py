"""The searches for faster schedules, for `tune`, `assess` and the tuning suite."""
