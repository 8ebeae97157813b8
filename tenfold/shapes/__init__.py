"""Symbolic sizes, and what is known about them."""
