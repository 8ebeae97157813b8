"""What both dialects stand on: declarative ops, their syntax, scalars and weights."""
