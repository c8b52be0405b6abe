"""`bench`: checks and times builds, and explains their gap to the peer."""
