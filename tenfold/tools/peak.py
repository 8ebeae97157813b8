"""What this machine can do at best. A CPU is measured, with two small programs of our own IR."""

from __future__ import annotations

import timeit
from dataclasses import dataclass

import numpy as np

import tenfold
from tenfold.cpu.targets import native
from tenfold.cuda import driver
from tenfold.dialects.text import parse_module
from tenfold.ir.dtypes import Array

_STEPS = 1 << 20
_ROW = 1 << 20

# Enough independent chains of multiply-adds to hide their latency, all in registers.
_ARITHMETIC = """
loop.kernel "chains" [n] (%y: !loop.buffer<f32>, %x: !loop.buffer<f32>) {{
  loop.parallel task to n worker worker {{
    %sums = loop.local {chains} : {vector}
    %factor = loop.load %x[0] : {vector}
    loop.for i = 0 to {chains} unroll true {{
      %start = loop.load %x[i * {lanes}] : {vector}
      loop.store %start, %sums[i]
    }}
    loop.for t = 0 to {steps} {{
      loop.for i = 0 to {chains} unroll true {{
        %sum = loop.load %sums[i] : {vector}
        %next = loop.fma %sum, %factor, %factor : {vector}
        loop.store %next, %sums[i]
      }}
    }}
    loop.for i = 0 to {chains} unroll true {{
      %last = loop.load %sums[i] : {vector}
      loop.store %last, %y[(task * {chains} + i) * {lanes}]
    }}
  }}
}}
loop.entry ["x" : !nn.tensor<[n, {width}], f32>] -> ["y" : !nn.tensor<[n, {width}], f32>]
    target "{target}" (%input: !loop.buffer<f32>) {{
  %output = loop.output 0 : f32
  loop.call "chains"(%output, %input) [n]
}}
"""

_MEMORY = f"""
func.func @main(%x: !nn.tensor<[n, {_ROW}], i32>) -> !nn.tensor<[n, 1], i32> {{
  %y = nn.reduce %x {{kind = sum, axes = [1]}}
  func.return %y : !nn.tensor<[n, 1], i32>
}}
"""


@dataclass(frozen=True)
class Peak:
    flops: float
    """Of float32 multiply-adds, which count as two, per second."""
    bandwidth: float
    """Bytes read from main memory per second."""
    workers: str = ""
    """What reaches these, in words."""


def peak_of(model: tenfold.Model, threads: int) -> Peak:
    if model.device is None:
        return measure_peak(threads)
    return Peak(*driver.gpu(model.device).peak(), f"GPU {model.device}")


def measure_peak(threads: int) -> Peak:
    target = native()
    chains, lanes = min(target.registers - 4, 24), target.lanes
    text = _ARITHMETIC.format(
        chains=chains,
        lanes=lanes,
        width=chains * lanes,
        vector=f"{lanes}xf32" if lanes > 1 else "f32",
        steps=_STEPS,
        target=target.name,
    )
    small = np.full((threads, chains * lanes), 0.5, np.float32)
    large = np.ones((max(64, 4 * threads), _ROW), np.int32)
    return Peak(
        2 * small.size * _STEPS / _best_time(text, small, threads, 40),
        large.nbytes / _best_time(_MEMORY, large, threads, 5),
        f"{threads} thread{'s' * (threads > 1)}",
    )


def _best_time(text: str, x: Array, threads: int, runs: int) -> float:
    model = tenfold.compile(parse_module(text), threads=threads)
    return min(timeit.repeat(lambda: model.run(None, {"x": x}), number=1, repeat=runs))
