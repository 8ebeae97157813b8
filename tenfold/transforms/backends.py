"""What a plugin defines to hand ops to a library. See docs/plugins.md."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tenfold.dialects import nn
from tenfold.dialects.nn.function import functions
from tenfold.dialects.nn.shapes import refine_shapes
from tenfold.errors import InputError
from tenfold.ir.dtypes import Array
from tenfold.shapes.dims import DimLike
from tenfold.shapes.facts import Facts
from tenfold.support.registry import Table
from tenfold.transforms import PASSES
from tenfold.transforms.fold_constants import drop_sources
from tenfold.transforms.partition import Partitioner
from tenfold.transforms.places import PLACES, optimization
from tenfold.transforms.rewriter import remove_dead_ops

BACKENDS = Table["type[Backend]"]("back end")


class CallBuilder(ABC):
    """Takes the C of one nn.extern, as the statements of three functions.

    They see `tenfold_call *call`, and report a failure by returning a status other than 0.
    """

    matches: Sequence[Sequence[nn.Op]]
    """The ops to compute, in order, grouped as `Backend.takes` gave them."""
    inputs: Sequence[nn.Value]
    outputs: Sequence[nn.Value]

    @abstractmethod
    def pointer(self, value: nn.Value) -> str:
        """The address of a constant or, in `run` alone, of an input or an output. It is row-major."""

    @abstractmethod
    def constant(self, array: Array) -> str:
        """Stores an array with the model's weights, and gives its address."""

    @abstractmethod
    def size(self, size: DimLike) -> str:
        """The value of a dim, as an integer."""

    @abstractmethod
    def setup(self, statements: str) -> None:
        """Adds to what runs before the first call, and again whenever a size has changed."""

    @abstractmethod
    def run(self, statements: str) -> None:
        """Adds to what computes the outputs."""

    @abstractmethod
    def teardown(self, statements: str) -> None:
        """Adds to what undoes each setup, also one that has failed. It returns nothing."""


@dataclass(frozen=True)
class Backend(ModulePass):
    """A library that takes over some ops, and the pass that gives them to it.

    Defining a subclass with a `name` adds that pass to every compile.
    """

    at: ClassVar[str] = "before-lower"
    merges: ClassVar[bool] = True
    """Whether one call may hold many matches."""
    source: ClassVar[str] = ""
    """The C that precedes the calls, in a file of their own."""
    setup: ClassVar[str] = ""
    """Statements that start the library. All calls see what they leave in `call->library`."""
    teardown: ClassVar[str] = ""
    compile_flags: ClassVar[Sequence[str]] = ()
    link_flags: ClassVar[Sequence[str]] = ()

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "name" not in vars(cls):
            return
        if not re.fullmatch(r"[a-z][a-z0-9_]*", cls.name):
            rule = "use a small letter, then small letters, digits and underscores"
            raise InputError(f"'{cls.name}' cannot name a back end", notes=[rule])
        # They go into makefiles and commands.
        for flags in cls.compile_flags, cls.link_flags:
            if isinstance(flags, str) or not all(
                re.fullmatch(r"[-/][\w=+,.:@/ -]+", f) for f in flags
            ):
                rule = (
                    "list options such as '-lm', and absolute paths, with none of a shell's signs"
                )
                raise InputError(f"{flags!r} cannot be the flags of a back end", notes=[rule])
        if PLACES.get(cls.at) == "loops":
            raise InputError(f"a back end takes nn ops, and '{cls.at}' has none")
        BACKENDS.define(cls.name, cls)
        optimization(cls, at=cls.at)

    @abstractmethod
    def takes(self, op: nn.Op, facts: Facts) -> Sequence[nn.Op] | None:
        """`[op]` if the library computes it, with any ops before it that it computes in one piece
        with it. Otherwise None, or it raises `Decline`.

        It is asked again inside the nn.extern, so it must go by these ops and constants alone.
        """

    @abstractmethod
    def emit(self, b: CallBuilder) -> None:
        """Writes the C of one call."""

    def prepare(self, module: ModuleOp) -> Iterable[str]:
        """The names of the passes that put this module in the form that the library takes."""
        return ()

    def partitioner(self) -> Partitioner:
        return Partitioner(self.name, self.takes, self.merges, PLACES[self.at] == "graph")

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for name in self.prepare(op):
            if name not in PASSES:
                raise InputError(f"the back end '{self.name}' asks for the unknown pass '{name}'")
            PASSES[name]()().apply(ctx, op)
        drop_sources(op)
        for function in functions(op):
            facts = refine_shapes(function)
            remove_dead_ops(function)
            self.partitioner().partition(function.body.block, facts)
            remove_dead_ops(function)
