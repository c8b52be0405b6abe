"""Fork servers, their workers, and the limits and locks that they run under."""
