"""What the harness's own process does for only one kind of target."""
