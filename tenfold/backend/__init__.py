"""Prints the loop dialect as C. The folder `c` has the files that go with every model."""
