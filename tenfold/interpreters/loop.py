"""Runs the loop dialect, checking every access. It is the specification that the C is tested against.

Each op becomes a closure once. Undefined memory reads as NaN, and tasks run last to first, so that
a dependence on either shows.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, cast

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, Region

from tenfold.dialects import loop
from tenfold.dialects.loop import IntegerOp
from tenfold.dialects.loop.calls import Callers
from tenfold.dialects.loop.verifier import call_place, entry_of, kernels_of, parameters_of
from tenfold.dialects.nn.constants import weight_store
from tenfold.dialects.signature import entry_signature
from tenfold.errors import InputError
from tenfold.interpreters.blocks import run_compute, run_gemm
from tenfold.interpreters.grids import run_grid
from tenfold.interpreters.memory import Frame, Memory, Pointer, Step, invalid, load, store, view
from tenfold.interpreters.nests import NestRunner
from tenfold.interpreters.values import arithmetic, fold
from tenfold.ir import dtypes
from tenfold.ir.declarative import describe
from tenfold.ir.dtypes import Array
from tenfold.ir.signature import Signature
from tenfold.shapes import dims


def run(module: ModuleOp, inputs: Sequence[Array], threads: int = 1, seed: int = 0) -> list[Array]:
    with np.errstate(all="ignore"):
        return _Interpreter(module, threads, seed).run(inputs)


class _LoopExit(Exception):
    """Raised by a `loop.break`, and caught by its loop."""


class _Interpreter:
    def __init__(self, module: ModuleOp, threads: int, seed: int) -> None:
        self._entry, self._kernels = entry_of(module), kernels_of(module)
        self._threads, self._seed = threads, seed
        self._callers = Callers(module)
        self._bodies: dict[str, Step] = {}
        self._outputs: dict[int, Array] = {}
        self._workspace = Memory.undefined(0)
        self._variables: dict[str, Memory] = {}
        self._fault: str | None = None

    @cached_property
    def _signature(self) -> Signature:
        return entry_signature(self._entry)

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        frame: Frame = {**self._signature.bind(inputs), loop.THREADS.name: self._threads}
        for arg, array in zip(parameters_of(self._entry), inputs, strict=True):
            frame[id(arg)] = Pointer(Memory(array, writable=False))
        self._region(self._entry.body, in_entry=True)(frame)
        if len(self._outputs) < len(self._entry.outputs):
            raise invalid(self._entry, "ended without reaching each loop.output")
        return [self._outputs[number] for number in sorted(self._outputs)]

    def _region(self, region: Region, in_entry: bool) -> Step:
        steps = [self._step(op, in_entry) for op in region.block.ops]

        def execute(frame: Frame) -> None:
            for step in steps:
                step(frame)

        return execute

    def _step(self, op: Operation, in_entry: bool) -> Step:
        if isinstance(op, loop.ScalarRoot):
            return lambda frame: NestRunner(frame, self._fail).run(op)
        if op.results:
            key, compute = id(op.results[0]), self._value(op)
            return lambda frame: frame.__setitem__(key, compute(frame))
        match op:
            case loop.Store():
                return store(op)
            case loop.For():
                return self._for(op, in_entry)
            case loop.Break():
                return lambda frame: _break(op, frame)
            case loop.Parallel():
                return self._parallel(op)
            case loop.Grid():
                return lambda frame: run_grid(op, frame, self._fail)
            case loop.If(conditions=conditions):
                then, otherwise = (self._region(region, in_entry) for region in op.regions)
                return lambda f: (then if all(c.holds(f) for c in conditions) else otherwise)(f)
            case loop.Let(value=size):
                return _definition(
                    op, op.symbol, size.evaluate, _too_large if in_entry else invalid
                )
            case loop.Bind():
                value, fail = id(op.value), _out_of_range if in_entry else invalid
                return _definition(op, op.symbol, lambda frame: int(frame[value][0]), fail)
            case loop.Guard():
                return lambda frame: self._guard(op, frame)
            case loop.Check() | loop.Call():
                step = self._check(op) if isinstance(op, loop.Check) else self._call(op)
                return self._reporting(op, step) if in_entry else step
            case loop.Compute():
                facts = self._callers.facts(cast(loop.Kernel, op.parent_op()))
                return lambda frame: run_compute(op, frame, facts)
            case loop.Gemm():
                return lambda frame: run_gemm(op, frame)
            case loop.Prefetch():
                return lambda frame: None
            case _:
                raise invalid(op, "cannot be interpreted")

    # Control

    def _for(self, op: loop.For, in_entry: bool) -> Step:
        body, name = self._region(op.body, in_entry), op.counter.name
        start, stop, step = op.start, op.stop, op.step

        def execute(frame: Frame) -> None:
            with suppress(_LoopExit):
                for frame[name] in range(start.evaluate(frame), stop.evaluate(frame), step):  # noqa: B020
                    body(frame)

        return execute

    def _parallel(self, op: loop.Parallel) -> Step:
        body = self._region(op.body, in_entry=False)

        def execute(frame: Frame) -> None:
            for task in reversed(range(op.count.evaluate(frame))):
                frame.update({op.counter.name: task, op.worker.name: task % self._threads})
                body(frame)

        return execute

    def _call(self, op: loop.Call) -> Step:
        kernel = self._kernels[op.callee]
        if op.callee not in self._bodies:
            self._bodies[op.callee] = self._region(kernel.body, in_entry=False)
        body = self._bodies[op.callee]
        buffers = [(id(a), id(b)) for a, b in zip(parameters_of(kernel), op.buffers, strict=True)]
        sizes = [(symbol.name, size) for symbol, size in zip(kernel.sizes, op.sizes, strict=True)]

        def execute(frame: Frame) -> None:
            inner: Frame = {name: size.evaluate(frame) for name, size in sizes}
            if any(value < 0 for value in inner.values()):
                raise invalid(op, f"a size is negative: {inner}")
            body(inner | {parameter: frame[argument] for parameter, argument in buffers})

        return execute

    def _guard(self, op: loop.Guard, frame: Frame) -> None:
        if not op.condition.holds(frame):
            raise self._signature.guard_error(
                op.condition, op.reason, frame, describe(op.location), op.choice
            )

    def _check(self, op: loop.Check) -> Step:
        def execute(frame: Frame) -> None:
            if not frame[id(op.condition)].all():
                self._fail(op.reason)

        return execute

    def _fail(self, reason: str) -> None:
        self._fault = reason

    def _reporting(self, op: loop.Check | loop.Call, step: Step) -> Step:
        place = call_place(op) if isinstance(op, loop.Call) else describe(op.location)

        def execute(frame: Frame) -> None:
            step(frame)
            if self._fault is not None:
                raise InputError(self._fault, place)

        return execute

    # Values

    def _value(self, op: Operation) -> Callable[[Frame], Any]:
        assert isinstance(op, loop.Op)
        keys, dtype, lanes = (
            [id(value) for value in op.operands],
            op.element.dtype,
            op.element.lanes,
        )
        match op:
            case loop.Load():
                return load(op)
            case loop.Arithmetic():
                function = arithmetic(op)
                return lambda frame: function(*[frame[key] for key in keys])
            case IntegerOp():
                return lambda frame: op.evaluate(*[frame[key] for key in keys])
            case loop.Constant():
                constant = np.broadcast_to(op.value.array, lanes).copy()
                return lambda frame: constant
            case loop.Size(value=size):
                return lambda frame: np.array([size.evaluate(frame)], dtype)
            case loop.Splat():
                return lambda frame: frame[keys[0]].repeat(lanes)
            case loop.Shuffle():
                picks = np.array(op.picks)
                return lambda frame: np.concatenate([frame[key] for key in keys])[picks]
            case loop.Fold(kind=kind):
                return lambda frame: fold(kind, frame[keys[0]])
            case loop.View():
                return lambda frame: view(op, frame[keys[0]], op.offset.evaluate(frame))
            case loop.Local() | loop.Alloc():
                size = dims.dim(op.size) * lanes * dtype.itemsize
                return lambda frame: Pointer(Memory.undefined(size.evaluate(frame)))
            case loop.Workspace():
                return lambda frame: _grown(
                    self._workspace, op.size.evaluate(frame) * dtype.itemsize
                )
            case loop.Variable():
                memory = self._variables.setdefault(op.variable, Memory.undefined(0))
                return lambda frame: _grown(memory, op.size.evaluate(frame) * dtype.itemsize)
            case loop.Output():
                return lambda frame: self._output(op.number, op.input, frame)
            case loop.Seed():
                return lambda _: Pointer(Memory(np.array(self._seed, dtypes.U64), False))
            case loop.Weight():
                return lambda _: Pointer(Memory(op.recipe.evaluate(weight_store(op)), False))
            case _:
                raise invalid(op, "cannot be interpreted")

    def _output(self, number: int, start: int | None, frame: Frame) -> Pointer:
        port = self._entry.outputs[number].type
        shape = [size.evaluate(frame) for size in port.shape]
        if number not in self._outputs:
            memory = Memory.undefined(port.size.evaluate(frame) * port.dtype.itemsize)
            try:
                self._outputs[number] = memory[port.dtype].reshape(shape)
            except ValueError as error:
                raise InputError(f"these inputs need too much memory: {error}") from None
            if start is not None:
                memory.bytes[:] = frame[id(parameters_of(self._entry)[start])].memory.bytes
        return Pointer(Memory(self._outputs[number]))


def _grown(memory: Memory, size: int) -> Pointer:
    memory.grow(size)
    return Pointer(memory)


def _break(op: loop.Break, frame: Frame) -> None:
    if op.condition.holds(frame):
        raise _LoopExit


def _out_of_range(op: Operation, message: str) -> InputError:
    return InputError(f"a size that depends on data is {message}")


def _too_large(op: Operation, message: str) -> InputError:
    return InputError("these inputs lead to a size that is too large to address")


def _definition(
    op: Operation,
    symbol: dims.Dim,
    compute: Callable[[Frame], int],
    error: Callable[[Operation, str], Exception],
) -> Step:
    name = symbol.name

    def execute(frame: Frame) -> None:
        value = frame[name] = compute(frame)
        if not 0 <= value <= dims.LIMIT:
            raise error(op, f"out of range: {value}")

    return execute
