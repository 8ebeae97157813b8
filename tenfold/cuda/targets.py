"""The generations of GPU that code can be scheduled for."""

from __future__ import annotations

from dataclasses import dataclass

from tenfold.errors import InputError, UnsupportedError
from tenfold.targets import DETECTED, BaseTarget, register_target

MICROSECOND = 2e6
"""A microsecond as a cost: about the scalar instructions that a nest with reductions does in one."""


@dataclass(frozen=True, kw_only=True)
class GpuTarget(BaseTarget):
    """Its sizes and speeds are those of the generation's largest GPU."""

    kind, has_device = "cuda", True

    capabilities: range
    """The compute capabilities that run its code, with 80 for 8.0."""
    arch: str
    """What follows `sm` in the CUDA compiler's name for it."""
    multiprocessors: int
    shared_bytes: int
    """The most shared memory that a block can have on each of those GPUs."""
    bytes_per_microsecond: float
    """What all multiprocessors together get from memory."""
    moves_registers: bool
    """Whether a pipeline's feeders can give registers to the block's other threads."""
    starts_early: bool
    """Whether a kernel can start before the one that it follows has ended."""

    def memory_cycles(self, size: float) -> float:
        return size / self.bytes_per_microsecond * MICROSECOND

    def expect_fallback(self, later: BaseTarget) -> None:
        if not isinstance(later, GpuTarget):
            raise InputError("the targets of one model must all be CPUs, or all GPUs")
        if later.capabilities.start in self.capabilities:
            raise InputError(f"list the best target first: {later.name} before {self.name}")


_BEST_FIRST = [
    register_target(
        GpuTarget(
            name="cuda-sm90",
            architecture=None,
            capabilities=range(90, 91),
            arch="90a",
            multiprocessors=132,
            shared_bytes=227 * 1024,
            bytes_per_microsecond=3e6,
            moves_registers=True,
            starts_early=True,
        )
    ),
    register_target(
        GpuTarget(
            name="cuda-sm80",
            architecture=None,
            capabilities=range(80, 1000),
            arch="80",
            multiprocessors=108,
            shared_bytes=99 * 1024,
            bytes_per_microsecond=1.5e6,
            moves_registers=False,
            starts_early=False,
        )
    ),
]


def detected(device: int | None = None) -> GpuTarget:
    """The best target for a GPU, which by default is the one that this thread uses."""
    from tenfold.cuda import driver

    try:
        capability = driver.gpu(device).capability
    except UnsupportedError as error:
        error.notes.append("compiling for cuda-sm80 or cuda-sm90 needs no GPU")
        raise
    return next(target for target in _BEST_FIRST if capability in target.capabilities)


def as_gpu(target: BaseTarget) -> GpuTarget:
    if not isinstance(target, GpuTarget):
        raise InputError(f"this pass is for GPUs, and not for the target {target.name}")
    return target


DETECTED.define("cuda", detected)
