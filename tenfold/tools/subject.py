"""The model and the inputs that a command line names."""

from __future__ import annotations

import os
import sys
import zipfile
from argparse import Namespace
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import numpy as np

import tenfold
from tenfold import host
from tenfold.dialects import dtypes
from tenfold.dialects.dtypes import Array
from tenfold.errors import InputError
from tenfold.request import Request, Unfixed
from tenfold.signature import Port

if TYPE_CHECKING:
    from xdsl.dialects.builtin import ModuleOp
    from xdsl.passes import ModulePass


class Subject:
    def __init__(self, args: Namespace) -> None:
        self.args = args
        self.request = Request(
            args.model, dict(args.dim), dict(args.hint), args.target, args.optimize, args.plugin
        )

    @property
    def threads(self) -> int:
        return min(self.args.threads or host.cores(), host.cores())

    def compiled(self) -> tuple[tenfold.Model, Mapping[str, Array]]:
        """The model, ready to run, and its feeds."""
        args, request, given = self.args, self.request, self._given
        if not args.model.is_dir():
            model = tenfold.compile(
                args.model,
                dims=request.dims,
                threads=self.threads,
                engine=args.engine,
                hints=request.hints,
                target=request.target,
                optimize=request.optimize,
                plugins=request.plugins,
            )
        elif (args.dim, args.engine, args.target, args.optimize) != ([], "c", "native", "speed"):
            message = "--dim, --engine, --target and --optimize do not apply to a compiled folder"
            raise InputError(message, str(args.model))
        else:
            model = tenfold.load(args.model, threads=self.threads)
        return model, self._made_up(model.inputs) if given is None else given

    def imported(self) -> tuple[ModuleOp, Mapping[str, Array]]:
        """The IR before any pass, and its feeds."""
        from tenfold import driver

        request, given = self.request, self._given
        while True:
            try:
                module = driver.load(request)
                break
            except Unfixed as error:
                if given is None or not given.keys() >= set(error.inputs):
                    raise
                request = replace(request, fixed={name: given[name] for name in error.inputs})
        return module, self._made_up(driver.signature_of(module).inputs) if given is None else given

    def stages(self, pipeline: str | None = None) -> list[ModulePass]:
        """The passes of `pipeline`, or else those that compile the model."""
        from tenfold import driver
        from tenfold.tools.passes import parse_passes
        from tenfold.transforms.pipeline import flatten

        if pipeline is None:
            return driver.stages(self.request)
        return list(flatten(parse_passes(pipeline)))

    @cached_property
    def _given(self) -> dict[str, Array] | None:
        return self.args.inputs and read_arrays(self.args.inputs)

    def _made_up(self, ports: Sequence[Port]) -> dict[str, Array]:
        """Normal noise for floats, and 0 or 1 otherwise, which suit masks and indices alike."""
        from tenfold.dialects.nn import tensor
        from tenfold.lowering.nominal import Nominal

        sizes = Nominal(tensor(port.shape) for port in ports)
        sizes.update(self.request.hints)
        random = np.random.default_rng(0)
        feeds: dict[str, Array] = {}
        for port in ports:
            shape = [size.evaluate(sizes) for size in port.shape]
            try:
                noise = np.asarray(random.standard_normal(shape))
            except ValueError:
                raise InputError(f"input '{port.name}' cannot have the shape {shape}") from None
            feeds[port.name] = np.array(
                noise if dtypes.is_float(port.dtype) else noise > -1, port.dtype
            )
        if feeds:
            shapes = ", ".join(f"{name} {list(array.shape)}" for name, array in feeds.items())
            print(f"note: made-up inputs (see --inputs and --hint): {shapes}", file=sys.stderr)
        return feeds


def read_arrays(path: Path) -> dict[str, Array]:
    try:
        with zipfile.ZipFile(path) as archive:
            arrays = {
                name.removesuffix(".npy"): np.lib.format.read_array(archive.open(name))
                for name in archive.namelist()
            }
    except (zipfile.BadZipFile, ValueError, EOFError):
        note = "numpy.savez(file, name=array, ...) writes one"
        raise InputError("this is not an .npz file of numbers", str(path), [note]) from None
    # NumPy's format knows bfloat16 only as two bytes.
    return {k: a.view(dtypes.BF16) if a.dtype == "V2" else a for k, a in arrays.items()}


def write_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    """Unlike numpy.savez, it takes any names, and an earlier file survives a failure."""
    try:
        with TemporaryDirectory(dir=path.parent) as folder:
            with zipfile.ZipFile(new := Path(folder, "arrays"), "w") as archive:
                for name, array in arrays.items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                        np.lib.format.write_array(file, array)
            os.replace(new, path)
    except OSError as error:
        raise tenfold.BuildError(f"cannot write this: {error.strerror}", str(path)) from None
