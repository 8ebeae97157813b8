"""Prints vectors, instructions and threads, on top of what backend/ prints."""
