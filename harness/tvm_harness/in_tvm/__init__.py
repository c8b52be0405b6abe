"""The calls to TVM. This code runs in workers, possibly under another Python, and in scripts."""
