"""Pure comparisons: are these outputs correct, and is this build slower?"""
