"""The passes of the level `fast`. Those for one kind of target are in a folder of their own."""
