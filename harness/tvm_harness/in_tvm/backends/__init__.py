"""The code that only one kind of target needs."""
