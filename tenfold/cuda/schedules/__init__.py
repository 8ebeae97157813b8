"""The schedules. Importing this package registers them."""

from tenfold.cuda.schedules import attention, blocks, products
from tenfold.cuda.schedules.base import SCHEDULES

__all__ = ["SCHEDULES", "attention", "blocks", "products"]
