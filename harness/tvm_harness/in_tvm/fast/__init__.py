"""The passes of the level `fast`, which compute a CPU schedule for each kernel."""
