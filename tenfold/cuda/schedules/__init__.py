"""The schedules. Importing this package registers them."""

from tenfold.lowering.schedules.base import BaseSchedule
from tenfold.support.registry import Table

SCHEDULES = Table[type[BaseSchedule]]("schedule")
