"""The GPU's patterns in `decompose`."""

from tenfold.transforms.rewriter import Patterns

pattern = Patterns()
