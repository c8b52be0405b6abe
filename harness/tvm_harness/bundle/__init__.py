"""Packs cases for a device that RPC cannot reach, and collects their results."""
