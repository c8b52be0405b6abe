"""The source that is inlined into each `repro.py`. The harness itself never imports it."""
