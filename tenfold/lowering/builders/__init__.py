"""Builders of loop IR, from single ops up to whole kernels."""
