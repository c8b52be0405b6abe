"""The passes and the schedule rules of the level `fast` on a CPU."""
