"""The engines `reference`, which runs a model just as it was imported, and `loop`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp

from tenfold.compiler import driver
from tenfold.compiler.plugins import using
from tenfold.compiler.request import Request
from tenfold.dialects.loop.verifier import is_lowered
from tenfold.dialects.nn.constants import WeightsAttr, weight_store
from tenfold.dialects.nn.shapes import inline
from tenfold.dialects.signature import signature_of
from tenfold.dialects.text import parse_module, print_with_names
from tenfold.frontend.sources import stored_weights
from tenfold.interpreters import loop, reference
from tenfold.ir.dtypes import Array
from tenfold.ir.weights import WeightStore
from tenfold.support import stamps
from tenfold.support.collector import without_collector
from tenfold.support.progress import progress


class Interpreted:
    device = None

    def __init__(self, module: ModuleOp, threads: int, plugins: list[Path]) -> None:
        self._module, self._threads, self._plugins = module, threads, plugins
        self.signature = signature_of(module)

    @staticmethod
    def of(request: Request, threads: int, lowered: bool) -> Interpreted:
        with progress() as show, without_collector(), using(request.plugins):
            module = driver.load(request)
            if lowered and not is_lowered(module):
                driver.lower(module, request.options.by_target()[0], show)
            else:
                inline(module)
            # Mapped weights would change with their file.
            _hold(module, {key: array.copy() for key, array in _weights(module).items()})
            stamps.expect_none_overwritten()
        return Interpreted(module, threads, [Path(plugin).absolute() for plugin in request.plugins])

    def __reduce__(self) -> tuple[Callable[..., Interpreted], tuple[object, ...]]:
        text, arrays = print_with_names(self._module), _weights(self._module)
        return _unpickle, (text, arrays, self._threads, self._plugins)

    def run(self, inputs: Sequence[Array], seed: int = 0) -> list[Array]:
        if is_lowered(self._module):
            return loop.run(self._module, inputs, self._threads, seed)
        return reference.run(self._module, inputs, seed=seed)


def _unpickle(
    text: str, arrays: dict[str, Array], threads: int, plugins: list[Path]
) -> Interpreted:
    with using(plugins):
        module = parse_module(text)
    _hold(module, arrays)
    return Interpreted(module, threads, plugins)


def _weights(module: ModuleOp) -> dict[str, Array]:
    store = weight_store(module)
    return {each.key: each.evaluate(store) for each in set(stored_weights(module))}


def _hold(module: ModuleOp, arrays: dict[str, Array]) -> None:
    for array in arrays.values():
        array.flags.writeable = False
    store = WeightStore(None, {key: array.view for key, array in arrays.items()})
    module.attributes[WeightsAttr.name] = WeightsAttr(store)
