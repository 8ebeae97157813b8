"""Builds loop IR: its structure, scalar expressions, and vectorised loop nests."""
