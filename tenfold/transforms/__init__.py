"""Rewrites within the nn dialect, a pass per file."""
