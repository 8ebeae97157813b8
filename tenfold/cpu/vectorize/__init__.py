"""Turns scalar nests and reductions into vector loops."""
