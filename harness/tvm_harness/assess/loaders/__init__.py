"""The files that every export gets unchanged. The harness itself never imports them."""
