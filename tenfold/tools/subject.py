"""The model and the inputs that a command line names."""

from __future__ import annotations

import sys
from argparse import Namespace
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

import tenfold
from tenfold.compiler.engines import engine_for
from tenfold.compiler.model import Engines
from tenfold.compiler.request import (
    Options,
    Request,
    checked_device,
    checked_outputs,
    checked_sizes,
    checked_threads,
    checked_tuning,
)
from tenfold.compiler.variants import Variants
from tenfold.errors import InputError, NeedsInputs
from tenfold.generation.files import DecoderFiles, is_source_folder
from tenfold.ir import dtypes
from tenfold.ir.dtypes import Array
from tenfold.ir.signature import Signature, dims_of
from tenfold.runtime.native import open_folder
from tenfold.runtime.stream import Carrier
from tenfold.support.selection import Selection
from tenfold.tools.arrays import read_arrays
from tenfold.tools.display import show_shapes

if TYPE_CHECKING:
    from xdsl.dialects.builtin import ModuleOp
    from xdsl.passes import ModulePass

_DEFAULTS = "c", "native", "speed", "model"


class Subject:
    def __init__(self, args: Namespace) -> None:
        self.args, self.threads = args, checked_threads(args.threads)
        self.device = checked_device(args.device)
        state = dict(args.state)
        selection = Selection(
            checked_outputs(args.outputs, state),
            shapes=dict(args.shape),
            dims=checked_sizes("--dim", dict(args.dim)),
            state=state,
        )
        hints = checked_sizes("--hint", dict(args.hint))
        log, kept = checked_tuning(args.tuning), tuple(args.keep_float)
        options = Options(args.target, hints, args.optimize, args.precision, log, kept)
        self.request = Request(args.model, selection, options.on(self.device), args.plugin)
        self._sizes = hints
        """Those that made-up inputs must have."""
        self.language_model = DecoderFiles(args.model) if is_source_folder(args.model) else None
        if self.language_model:
            if args.outputs or args.shape:
                raise InputError("--outputs and --shape do not apply to a language model's folder")
            self.request = self.language_model.request(self.request)
        if len(state) < len(set(args.state)):
            raise InputError("--state gives one input two outputs")

    def compiled(self) -> tuple[tenfold.Model, Mapping[str, Array]]:
        """The model, ready to run, and its feeds."""
        engines, feeds = self._engines()
        return tenfold.Model(engines), feeds

    def _engines(self) -> tuple[Engines, Mapping[str, Array]]:
        args, given = self.args, self._given
        if self.language_model:
            engines = Engines(engine_for(self.request, args.engine, self.threads, self.device))
        elif args.model.is_dir():
            engines = self._loaded()
        else:
            engines = Variants(self.request, args.engine, self.threads, self.device)
        return engines, self._made_up(engines.last().signature) if given is None else given

    def repeatable(self) -> Callable[[], object]:
        """A function that runs the model on its feeds. States stay in their buffers, as in a stream."""
        engines, feeds = self._engines()
        if not (signature := engines.last().signature).lengths:
            return partial(tenfold.Model(engines).run, None, feeds)
        arrays = dict(zip(signature.inputs, signature.declared.arrange(feeds), strict=False))
        states = {port.name: x for port, x in arrays.items() if port.name in signature.state_inputs}
        inputs = [x for port, x in arrays.items() if port.name not in states]
        carrier = Carrier(engines.last(), inputs, states)
        start = carrier.arrays

        def step() -> object:
            carrier.arrays = start
            return carrier.step(inputs)

        return step

    def built(self, module: ModuleOp) -> tenfold.Model:
        """The model of IR that a command has lowered."""
        plugins = self.request.plugins
        return tenfold.compile(module, threads=self.threads, plugins=plugins, device=self.device)

    def _loaded(self) -> Engines:
        args = self.args
        chosen = args.engine, args.target, args.optimize, args.precision
        if (
            args.dim
            or args.plugin
            or args.outputs
            or args.tuning
            or args.keep_float
            or chosen != _DEFAULTS
        ):
            message = "the options of compiling do not apply to a compiled folder"
            raise InputError(message, str(args.model))
        engine = open_folder(args.model, self.threads, self.device)
        if args.hint:
            from tenfold.frontend.specialization import expect_dims

            expect_dims(self.request.options.hints, set(engine.signature.declared.sources))
        return Engines(engine)

    def module(self) -> ModuleOp:
        """The model's function before any pass."""
        from tenfold.compiler import driver
        from tenfold.transforms.inline import select_main

        request, given = self.request, self._given
        while True:
            try:
                select_main(module := driver.load(request))
                return module
            except NeedsInputs as needs:
                if given is None or not given.keys() >= set(needs.inputs):
                    raise
                arrays = {name: given[name] for name in needs.inputs}
                request = replace(request, selection=request.selection.meeting(needs, arrays))

    def imported(self, keeps_state: bool = False) -> tuple[ModuleOp, Mapping[str, Array]]:
        """With its feeds. The tools that compare passes need one signature, which state would change."""
        from tenfold.dialects.nn.state import set_state
        from tenfold.dialects.signature import signature_of

        module, given = self.module(), self._given
        if not keeps_state:
            set_state(module, ())
        return module, self._made_up(signature_of(module)) if given is None else given

    def imported_with_trials(self) -> tuple[ModuleOp, list[Mapping[str, Array]]]:
        """Like `imported`, but made-up feeds come in several shapes."""
        from tenfold.dialects.loop.verifier import is_lowered
        from tenfold.dialects.signature import signature_of
        from tenfold.tools.input_sizes import InputSizes

        module, feeds = self.imported()
        if self._given is not None or is_lowered(module):
            return module, [feeds]
        signature = signature_of(module)
        others = InputSizes(module).unlike(self._typical_sizes(signature), self._sizes)
        return module, [feeds, *(self._made_up(signature, sizes) for sizes in others)]

    def stages(self, module: ModuleOp, pipeline: str | None = None) -> list[ModulePass]:
        """The passes of `pipeline`, or else those that compile the module."""
        from tenfold.compiler import driver
        from tenfold.targets import get_target
        from tenfold.tools.passes import parse_passes
        from tenfold.transforms.pipeline import flatten

        get_target(self.request.options.target)  # A slip in its name is no fault of a pass.
        if pipeline is None:
            return driver.remaining(module, self.request.options)
        options = self.request.options.of_passes().items()
        given = {name: value for name, value in options if value and value not in _DEFAULTS}
        return list(flatten(parse_passes(pipeline, **given), module))

    @cached_property
    def _given(self) -> dict[str, Array] | None:
        return self.args.inputs and read_arrays(self.args.inputs)

    def _made_up(
        self, signature: Signature, sizes: Mapping[str, int] | None = None
    ) -> dict[str, Array]:
        """Normal noise for floats, and 0 or 1 otherwise, which suit masks and indices alike."""
        sizes = self._typical_sizes(signature) if sizes is None else sizes
        random = np.random.default_rng(0)
        feeds: dict[str, Array] = {}
        for port in signature.declared.inputs:
            shape = [size.evaluate(sizes) for size in dims_of(port)]
            try:
                noise = np.asarray(random.standard_normal(shape))
            except ValueError:
                raise InputError(f"input '{port.name}' cannot have the shape {shape}") from None
            feeds[port.name] = np.array(
                noise if dtypes.is_float(port.dtype) else noise > -1, port.dtype
            )
        if feeds:
            shapes = show_shapes(feeds)
            print(f"note: made-up inputs (see --inputs and --hint): {shapes}", file=sys.stderr)
        return feeds

    def _typical_sizes(self, signature: Signature) -> dict[str, int]:
        """Those that the model was compiled for, as near as its guards allow."""
        from tenfold.dialects.nn import tensor
        from tenfold.lowering.nominal import Nominal
        from tenfold.tools.input_sizes import accepted

        declared, hints = signature.declared, self._sizes
        if signature.states and declared.sources.keys() >= {"new", "past"}:
            hints = {"new": 1, **hints}  # Most steps of a language model read one token.
        nominal = Nominal((tensor(dims_of(port)) for port in declared.inputs), signature.hints)
        wanted = {name: hints.get(name, nominal[name]) for name in declared.sources}
        return accepted(wanted, signature.guards, hints)
