"""Turns scalar nests into loops over vectors. A machine's late pass chooses the loops, and these emit them."""
