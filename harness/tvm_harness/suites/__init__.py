"""The suites, and the table that lists them."""
