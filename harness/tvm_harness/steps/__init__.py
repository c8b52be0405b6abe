"""The steps of a case. Each returns its result, or the failure that stopped it."""
