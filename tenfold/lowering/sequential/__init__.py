"""From the `loops` of an op to the loop dialect: they are recorded, examined, and then written."""
