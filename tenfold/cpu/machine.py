"""The CPU, as the shared steps of lowering see it."""

from tenfold.cpu import decompositions
from tenfold.cpu.builders import KernelBuilder
from tenfold.cpu.expand_gemm.expand_gemm import ExpandGemm
from tenfold.cpu.lower_precision import LowerPrecision
from tenfold.cpu.prepare_integers import PrepareIntegers, rounded_bits
from tenfold.cpu.printer.kernels import CpuPrinter
from tenfold.cpu.schedules import SCHEDULES
from tenfold.cpu.vectorize.vectorize import Vectorize
from tenfold.lowering.machine import Machine

MACHINE = Machine(
    before_decompose=[PrepareIntegers],
    decompositions=decompositions.pattern,
    after_decompose=[LowerPrecision],
    rounded_bits=rounded_bits,
    schedules=SCHEDULES,
    builder=KernelBuilder,
    late_passes=[ExpandGemm, Vectorize],
    printer=CpuPrinter,
)
