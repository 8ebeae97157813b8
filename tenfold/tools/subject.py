"""The model and the inputs that a command line names."""

from __future__ import annotations

import sys
from argparse import Namespace
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

import tenfold
from tenfold.compiler.request import (
    Options,
    Request,
    checked_device,
    checked_outputs,
    checked_sizes,
    checked_threads,
)
from tenfold.compiler.variants import Variants
from tenfold.errors import InputError, NeedsInputs
from tenfold.ir import dtypes
from tenfold.ir.dtypes import Array
from tenfold.ir.signature import Port, Signature, dims_of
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
        options = Options(args.target, hints, args.optimize, args.precision).on(self.device)
        self.request = Request(args.model, selection, options, args.plugin)
        if len(state) < len(set(args.state)):
            raise InputError("--state gives one input two outputs")

    def compiled(self) -> tuple[tenfold.Model, Mapping[str, Array]]:
        """The model, ready to run, and its feeds."""
        args, given = self.args, self._given
        if args.model.is_dir():
            model = self._loaded()
        else:
            model = tenfold.Model(Variants(self.request, args.engine, self.threads, self.device))
        return model, self._made_up(model.inputs) if given is None else given

    def built(self, module: ModuleOp) -> tenfold.Model:
        """The model of IR that a command has lowered."""
        plugins = self.request.plugins
        return tenfold.compile(module, threads=self.threads, plugins=plugins, device=self.device)

    def _loaded(self) -> tenfold.Model:
        args = self.args
        chosen = args.engine, args.target, args.optimize, args.precision
        if args.dim or args.plugin or args.outputs or chosen != _DEFAULTS:
            options = "--dim, --engine, --optimize, --outputs, --plugin, --precision and --target"
            raise InputError(f"{options} do not apply to a compiled folder", str(args.model))
        model = tenfold.load(args.model, threads=self.threads, device=self.device)
        if args.hint:
            from tenfold.frontend.specialization import expect_dims

            expect_dims(self.request.options.hints, set(Signature(model.inputs, ()).sources))
        return model

    def imported(self) -> tuple[ModuleOp, Mapping[str, Array]]:
        """The model's function before any pass, and its feeds."""
        from tenfold.compiler import driver
        from tenfold.dialects.nn.state import set_state
        from tenfold.dialects.signature import signature_of
        from tenfold.transforms.inline import select_main

        request, given = self.request, self._given
        while True:
            try:
                module = driver.load(request)
                break
            except NeedsInputs as needs:
                if given is None or not given.keys() >= set(needs.inputs):
                    raise
                arrays = {name: given[name] for name in needs.inputs}
                request = replace(request, selection=request.selection.meeting(needs, arrays))
        select_main(module)
        # The tools compare passes on one signature, which state would change.
        set_state(module, ())
        return module, self._made_up(signature_of(module).inputs) if given is None else given

    def imported_with_trials(self) -> tuple[ModuleOp, list[Mapping[str, Array]]]:
        """Like `imported`, but made-up feeds come in several shapes."""
        from tenfold.dialects.loop.verifier import is_lowered
        from tenfold.dialects.signature import signature_of
        from tenfold.tools.input_sizes import InputSizes

        module, feeds = self.imported()
        if self._given is not None or is_lowered(module):
            return module, [feeds]
        ports = signature_of(module).inputs
        others = InputSizes(module).unlike(self._typical_sizes(ports), self.request.options.hints)
        return module, [feeds, *(self._made_up(ports, sizes) for sizes in others)]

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
        self, ports: Sequence[Port], sizes: Mapping[str, int] | None = None
    ) -> dict[str, Array]:
        """Normal noise for floats, and 0 or 1 otherwise, which suit masks and indices alike."""
        sizes = self._typical_sizes(ports) if sizes is None else sizes
        random = np.random.default_rng(0)
        feeds: dict[str, Array] = {}
        for port in ports:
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

    def _typical_sizes(self, ports: Sequence[Port]) -> dict[str, int]:
        from tenfold.dialects.nn import tensor
        from tenfold.lowering.nominal import Nominal

        sizes = Nominal(tensor(dims_of(port)) for port in ports)
        sizes.update(self.request.options.hints)
        return sizes
