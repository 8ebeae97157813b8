"""Takes a request through the compiler. Only a miss in the cache imports this, and with it xDSL."""

import gc
from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tenfold.backend.code import Code
from tenfold.backend.emitter import emit_code
from tenfold.backend.folder import Chunks
from tenfold.backend.progress import progress
from tenfold.dialects import nn
from tenfold.dialects.dtypes import Array
from tenfold.dialects.loop_verifier import entry_of, is_lowered
from tenfold.dialects.nn.constants import weight_store
from tenfold.dialects.nn.function import input_names, main_function, output_names, returned
from tenfold.dialects.nn.op import arguments
from tenfold.dialects.text import new_context
from tenfold.frontend import sources
from tenfold.interpreters import loop, reference
from tenfold.plugins import load_plugins, plugin_files
from tenfold.request import Request, Unfixed
from tenfold.signature import Port, Signature
from tenfold.transforms.pipeline import flatten


def load(request: Request) -> ModuleOp:
    load_plugins(request.plugins)
    try:
        module = sources.load_module(request.source, request.dims, request.fixed)
    except sources.NeedsValues as error:
        raise Unfixed(error.message, error.place, error.notes, list(error.inputs)) from None
    if request.hints and not is_lowered(module):
        symbols = {
            name
            for port in signature_of(module).inputs
            for size in port.shape
            for name in size.names
        }
        bound = (op.defined_symbols() for op in module.walk() if isinstance(op, nn.Op))
        sources.expect_dims(request.hints, symbols.union(request.dims, *bound))
    return module


def stages(request: Request) -> list[ModulePass]:
    """The passes that take imported IR to loops."""
    from tenfold.lowering.lower import Lower
    from tenfold.transforms.optimize import Optimize

    hints = tuple(f"{name}={size}" for name, size in request.hints.items())
    return list(flatten([Optimize(), Lower(request.target, hints, request.optimize)]))


def lower(module: ModuleOp, request: Request, show: Callable[[str], None]) -> None:
    context = new_context()
    for step in [] if is_lowered(module) else stages(request):
        show(step.name)
        step.apply(context, module)


@contextmanager
def _without_collector() -> Generator[None]:
    """IR is full of cycles that stay alive, and scanning them again and again takes a long time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def generate(request: Request) -> Generator[tuple[Code, Chunks, list[Path]]]:
    """The code, its weights, which are computed as they are read, and the files behind both."""
    with progress() as show, _without_collector():
        show("reading the model")
        module = load(request)
        files = sources.source_files(module) + plugin_files(request.plugins)
        lower(module, request, show)
        show("writing C")
        code, layout = emit_code(module)
        show("packing the weights")
        yield code, layout.chunks(weight_store(module)), files


class Interpreted:
    """The engine `loop`, or `reference`, which runs a model just as it was imported."""

    def __init__(self, request: Request, threads: int, lowered: bool) -> None:
        self._arguments = request, threads, lowered
        self._module, self._threads = load(request), threads
        if lowered:
            with progress() as show, _without_collector():
                lower(self._module, request, show)
        self.signature = signature_of(self._module)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Interpreted, self._arguments

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        if is_lowered(self._module):
            return loop.run(self._module, inputs, self._threads)
        return reference.run(self._module, inputs)


def signature_of(module: ModuleOp) -> Signature:
    def ports(names: Sequence[str], values: Sequence[nn.Value]) -> tuple[Port, ...]:
        named = zip(names, values, strict=True)
        return tuple(Port(name, value.type.shape, value.type.dtype) for name, value in named)

    if is_lowered(module):
        return Signature.of(entry_of(module))
    function = main_function(module)
    inputs = ports(input_names(function), arguments(function.body.block))
    return Signature(inputs, ports(output_names(function), returned(function)))
