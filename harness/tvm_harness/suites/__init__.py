"""The suites: a file for each, and the table of them all."""
