"""Loads, runs and times libraries, on this machine or over RPC."""
