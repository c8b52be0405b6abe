"""The tuning suite."""
