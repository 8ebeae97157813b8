"""The schedules. Importing this package registers them."""

from tenfold.cuda.schedules import append, attention, blocks, moments, products
from tenfold.cuda.schedules.base import SCHEDULES

__all__ = ["SCHEDULES", "append", "attention", "blocks", "moments", "products"]
