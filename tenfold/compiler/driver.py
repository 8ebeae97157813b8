"""Takes a request through the compiler. Only a miss in the cache imports this, and with it xDSL."""

from collections.abc import Callable, Collection, Generator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from itertools import combinations, dropwhile
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tenfold.backend.folder import Chunks, save
from tenfold.backend.templates import check_name, configured
from tenfold.compiler import plugins
from tenfold.compiler.emitter import emit_code
from tenfold.compiler.passes import apply_pass, verify_after
from tenfold.compiler.request import Options, Request
from tenfold.dialects import loop, nn
from tenfold.dialects.loop.verifier import is_lowered
from tenfold.dialects.nn.constants import weight_store
from tenfold.dialects.nn.state import Carried, set_state, state_of
from tenfold.dialects.signature import signature_of
from tenfold.errors import InputError, ModelError
from tenfold.frontend import sources
from tenfold.frontend.specialization import expect_dims
from tenfold.lowering.bufferize import Bufferize
from tenfold.lowering.lower import Lower
from tenfold.lowering.tuning import entries, recorded_options
from tenfold.runtime.code import Code
from tenfold.support import stamps
from tenfold.support.collector import without_collector
from tenfold.support.faults import is_from_plugin
from tenfold.support.progress import progress
from tenfold.targets import get_target
from tenfold.transforms.inline import select_main
from tenfold.transforms.optimize import Optimize
from tenfold.transforms.pipeline import flatten


def load(request: Request) -> ModuleOp:
    source, selection = request.source, request.selection
    if selection.importer and isinstance(source, Path):
        module = selection.importer(source, selection.dims)
    else:
        module = sources.load_module(source, selection.dims, selection)
    declare_state(module, selection.state)
    expect_hints(module, request.options.hints.keys() - selection.dims.keys())
    return module


def declare_state(module: ModuleOp, pairs: Mapping[str, str]) -> None:
    """Adds to the state that the module has already."""
    known = state_of(module)
    added = [
        Carried(*pair) for pair in pairs.items() if pair not in [(s.input, s.output) for s in known]
    ]
    if added:
        set_state(module, [*known, *added])
        try:
            signature_of(module)
        except ModelError as error:
            raise InputError(error.message, notes=error.notes) from None


def expect_hints(module: ModuleOp, names: Collection[str]) -> None:
    """Refuses a hint that names neither a size of an input nor one that depends on data."""
    if names:
        bound = [op.defined_symbols() for op in module.walk() if isinstance(op, nn.Op)]
        bound += [op.symbol.names for op in module.walk() if isinstance(op, loop.Bind)]
        symbols = set(signature_of(module).sources).union(*bound)
        expect_dims(dict.fromkeys(names, 0), symbols)


def stages(options: Options, module: ModuleOp | None = None) -> list[ModulePass]:
    """The passes that take imported IR to loops."""
    return list(flatten([Optimize(), Lower(**options.of_passes())], module))


def remaining(module: ModuleOp, options: Options) -> list[ModulePass]:
    """The steps that IR of any stage still needs. Those that loop IR skips would find no nn function."""
    steps = stages(options, module)
    if is_lowered(module):
        return list(dropwhile(lambda step: not isinstance(step, Bufferize), steps))[1:]
    return steps


def _expect_open(module: ModuleOp, options: Options) -> None:
    """Refuses an option that IR of a later stage has settled otherwise."""
    for entry in entries(module):
        if options.target != Options.target and get_target(options.target).name != entry.target:
            raise InputError(f"this IR is lowered for {entry.target}, and not {options.target}")
    recorded = recorded_options(module)
    precision = recorded.precision if recorded else "model"
    if (recorded or is_lowered(module)) and options.precision not in ("model", precision):
        raise InputError(f"this IR has its schedules, and the precision '{precision}' with them")
    if options.tuning and is_lowered(module):
        raise InputError("this IR is lowered, so a tuning log comes too late")


def lower(module: ModuleOp, options: Options, show: Callable[[str], None]) -> None:
    select_main(module)  # Only now is it known which functions the model calls.
    steps = remaining(module, options)
    _expect_open(module, options)
    for step in steps:
        show(step.name)
        apply_pass(step, module)
        if is_from_plugin(type(step)):
            verify_after(step, module)


@contextmanager
def generate(request: Request, is_cached: bool = False) -> Generator[tuple[Code, Chunks]]:
    """The code, and its weights, which are computed as they are read.

    In the cache, a language model's manifest says where each weight lies, for its other step.
    """
    with progress() as show, plugins.using(request.plugins):
        show("reading the model")
        module = load(request)
        variants = request.options.by_target()
        for earlier, later in combinations(variants, 2):
            get_target(earlier.target).expect_fallback(get_target(later.target))
        modules = [module, *(module.clone() for _ in variants[1:])]
        for own, each in zip(modules, variants, strict=True):
            lower(own, each, show)
        show("writing C")
        code, layout = emit_code(modules, request.layout)
        if request.selection.importer and is_cached:
            code = replace(code, manifest={**code.manifest, "layout": layout.record()})
        show("packing the weights")
        yield code, _of_one_model(layout.chunks(weight_store(module)))


def _of_one_model(weights: Chunks) -> Chunks:
    """Fails at the end if the weights were exported again meanwhile."""
    yield from weights
    stamps.expect_none_overwritten()


def export(
    request: Request,
    folder: Path,
    *,
    name: str = "model",
    embed_weights: bool = False,
    build: bool = False,
    others: Mapping[str, str] | None = None,
) -> None:
    """Writes a compiled folder. Unless it is to be built, that takes no C compiler and no cache."""
    check_name(name)
    with without_collector(), stamps.recording(), generate(request) as (code, weights):
        code = configured(code, name, embed_weights, others or {})
        save(folder, code, weights, code.toolchain.build(code) if build else None)
