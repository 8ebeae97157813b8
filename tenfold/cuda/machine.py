"""The GPU, as the shared steps of lowering see it."""

from tenfold.cuda import decompositions
from tenfold.cuda.builders import KernelBuilder
from tenfold.cuda.distribute.distribute import Distribute
from tenfold.cuda.merge_launches import MergeLaunches
from tenfold.cuda.merge_products import MergeProducts
from tenfold.cuda.printer.host import GpuEntryPrinter
from tenfold.cuda.printer.kernels import GpuPrinter
from tenfold.cuda.round_products import RoundProducts
from tenfold.cuda.schedules import SCHEDULES
from tenfold.lowering.machine import Machine

MACHINE = Machine(
    before_decompose=[],
    decompositions=decompositions.pattern,
    after_decompose=[MergeProducts, RoundProducts],
    schedules=SCHEDULES,
    builder=KernelBuilder,
    late_passes=[Distribute, MergeLaunches],
    printer=GpuPrinter,
    entry=GpuEntryPrinter,
)
