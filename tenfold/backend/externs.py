"""Has each back end write the C of its calls, into a file of its own.

The kernel of a `loop.extern` only computes sizes, and passes them to `tf_call_extern` with a table
of the three functions that the back end wrote.
"""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from tenfold.backend import spelling
from tenfold.backend.packing import Layout
from tenfold.backend.templates import support_file
from tenfold.dialects import loop, nn
from tenfold.dialects.loop.calls import Callers
from tenfold.dialects.nn.constants import Recipe
from tenfold.dialects.nn.function import yielded
from tenfold.dialects.nn.op import arguments
from tenfold.errors import InputError, ModelError, UnsupportedError
from tenfold.ir import dtypes
from tenfold.ir.declarative import describe
from tenfold.ir.dtypes import Array
from tenfold.ir.weights import WeightStore
from tenfold.shapes import dims
from tenfold.shapes.dims import Dim, DimLike
from tenfold.transforms.backends import BACKENDS, Backend, CallBuilder


class ExternPrinter:
    def __init__(self, callers: Callers, layout: Layout) -> None:
        self._callers, self._layout = callers, layout
        self.backends: dict[str, Backend] = {}
        self._texts: dict[str, list[str]] = {}

    def define(self, op: loop.Extern, kernel: str) -> tuple[str, Sequence[Dim]]:
        """Prints the functions of the call, under names that start with the kernel's.

        Returns the C name of their table, and the sizes that the kernel must pass.
        """
        backend, place = self._backend(op), describe(op.location)
        b = _CallCollector(op, self._matches(op, backend), self._layout, kernel)
        backend.emit(b)
        if not b.statements["run"]:
            raise ModelError(f"the back end '{backend.name}' wrote nothing to run", place)
        failure = f"{place}: " * bool(place) + f"the back end '{backend.name}' failed"
        symbol = f"TF_NAME({kernel}__extern)"
        self._texts[backend.name] += [
            _function(f"int {kernel}__setup(tenfold_call *call)", b.statements["setup"]),
            _function(
                f"int {kernel}__run(tenfold_call *call, void *const *tf_tensors)",
                [*b.declarations, *b.statements["run"]],
            ),
            _function(f"void {kernel}__teardown(tenfold_call *call)", b.statements["teardown"]),
            f"const tf_extern {symbol} = {{\n    {spelling.string(failure)}, {len(b.sizes)},"
            f" &tf_{backend.name}_library,\n    {kernel}__setup, {kernel}__run, {kernel}__teardown}};",
        ]
        return symbol, b.sizes

    def _backend(self, op: loop.Extern) -> Backend:
        if (name := op.backend) not in BACKENDS:
            notes = ["name the plugin that defines it, with --plugin or plugins="]
            raise UnsupportedError(f"there is no back end '{name}'", describe(op.location), notes)
        if name not in self.backends:
            backend = self.backends[name] = BACKENDS[name]()
            stem = f"tf_{name}"
            self._texts[name] = [
                textwrap.dedent(backend.source).strip(),
                _function(f"int {stem}_setup(tenfold_call *call)", [backend.setup]),
                _function(f"void {stem}_teardown(tenfold_call *call)", [backend.teardown]),
                f"static const tf_extern {stem}_library = {{\n    \"the back end '{name}' failed to"
                f' start", 0, NULL, {stem}_setup, NULL, {stem}_teardown}};',
            ]
        return self.backends[name]

    def _matches(self, op: loop.Extern, backend: Backend) -> list[list[nn.Op]]:
        """The matches in a call. The back end is asked again, since it or the IR may have changed."""
        facts = self._callers.facts(cast(loop.Kernel, op.parent_op()))
        offers = list(backend.partitioner().offer(op.body.block, facts))[::-1]
        for inner, match, reason in offers:
            if not match:
                message = f"the back end '{backend.name}' does not take this {inner.name}"
                raise UnsupportedError(message, describe(inner.location), [reason] * bool(reason))
        return [match for _, match, _ in offers]

    def units(self) -> dict[str, str]:
        """The C files. A model that calls no library has none."""
        units = {
            f"backend_{name}.c": "\n\n".join(['#include "runtime.h"', *filter(None, texts)]) + "\n"
            for name, texts in self._texts.items()
        }
        return units and {"externs.c": support_file("externs.c"), **units}


class _CallCollector(CallBuilder):
    def __init__(
        self, op: loop.Extern, matches: list[list[nn.Op]], layout: Layout, kernel: str
    ) -> None:
        self.matches, self._layout, self._kernel = matches, layout, kernel
        self.inputs, self.outputs = arguments(op.body.block), yielded(op.body)
        self.sizes: list[Dim] = []
        self.statements: dict[str, list[str]] = {"setup": [], "run": [], "teardown": []}
        self.declarations = ["(void)tf_tensors;"]
        self._pointers: dict[nn.Value, str] = {}
        self._packed = 0

    def pointer(self, value: nn.Value) -> str:
        if (recipe := nn.recipe_of(value)) is not None:
            return self._place(recipe)
        if value not in (tensors := [*self.inputs, *self.outputs]):
            raise InputError("only inputs, outputs and constants of a call have a pointer")
        if value not in self._pointers:
            number, is_input = tensors.index(value), value in self.inputs
            name = f"tf_input_{number}" if is_input else f"tf_output_{number - len(self.inputs)}"
            ctype = "const " * is_input + spelling.standard_type(value.type.dtype)
            self.declarations.append(f"{ctype} *const {name} = tf_tensors[{number}];")
            self._pointers[value] = name
        return self._pointers[value]

    def constant(self, array: Array) -> str:
        if (array := np.asarray(array)).dtype not in dtypes.NAMES:
            raise InputError(f"a constant cannot have the type {array.dtype}")
        self._packed += 1
        return self._place(_Packed(f"{self._kernel} {self._packed}", array))

    def _place(self, recipe: Recipe) -> str:
        offset = self._layout.place(recipe)
        return f"((const {spelling.standard_type(recipe.type.dtype)} *)(call->weights + {offset}))"

    def size(self, size: DimLike) -> str:
        if (size := dims.dim(size)).constant is not None:
            return spelling.integer(size.constant)
        if size not in self.sizes:
            self.sizes.append(size)
        return f"call->sizes[{self.sizes.index(size)}]"

    def setup(self, statements: str) -> None:
        self.statements["setup"].append(statements)

    def run(self, statements: str) -> None:
        self.statements["run"].append(statements)

    def teardown(self, statements: str) -> None:
        self.statements["teardown"].append(statements)


@dataclass(frozen=True, eq=False)
class _Packed(Recipe):
    """A constant as a back end has laid it out. A view of a stored weight is copied only when the
    file is written."""

    key: str
    array: Array

    @property
    def type(self) -> nn.TensorType:
        return nn.tensor(self.array.shape, self.array.dtype)

    def evaluate(self, weights: WeightStore | None) -> Array:
        return self.array

    def __str__(self) -> str:
        return f"{self.key} : {self.type}"


def _function(head: str, statements: Sequence[str]) -> str:
    parts = ["(void)call;", *(textwrap.dedent(text).strip() for text in statements)]
    parts += ["return 0;"] * head.startswith("int")
    body = textwrap.indent("\n".join(filter(None, parts)), "    ")
    return f"static {head} {{\n{body}\n}}"
