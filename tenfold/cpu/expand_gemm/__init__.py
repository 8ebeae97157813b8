"""Turns block products into loops over register tiles."""
