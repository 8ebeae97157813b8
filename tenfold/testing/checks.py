"""What must hold of every op and of every pass. A check that fails raises AssertionError."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from difflib import unified_diff
from pathlib import Path

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block
from xdsl.passes import ModulePass

import tenfold
from tenfold.compiler import plugins
from tenfold.compiler.request import EngineName
from tenfold.dialects import nn, text
from tenfold.dialects.nn.function import input_names, main_function, new_module
from tenfold.dialects.nn.op import arguments
from tenfold.errors import InputError
from tenfold.frontend.sources import load_module
from tenfold.interpreters import reference
from tenfold.ir import dtypes
from tenfold.ir.dtypes import Array
from tenfold.ir.syntax import read_all
from tenfold.shapes.facts import Facts
from tenfold.testing.samples import Sampler
from tenfold.transforms.matching import precision
from tenfold.transforms.pipeline import flatten

Inputs = Sequence[Sequence[Array]] | None
"""The arrays for each run. None draws some."""

Source = ModuleOp | Path | str
"""A module, a model's file, or IR text."""

_RUNS = 6
_TOLERANCE = 2e-4


def assert_close(actual: Sequence[Array], expected: Sequence[Array], what: str = "") -> None:
    """Shapes, types, integers, NaN and infinities are equal, and other floats close.

    Close is within 2e-4, or for halves a few roundings, of 1 or of the largest element.
    """
    assert len(actual) == len(expected), f"{what}: {len(actual)} outputs, not {len(expected)}"
    for number, (found, wanted) in enumerate(zip(actual, expected, strict=True)):
        where = f"{what}, output {number}"
        types = [f"{array.dtype}{list(array.shape)}" for array in (found, wanted)]
        assert types[0] == types[1], f"{where}: {types[0]}, not {types[1]}"
        if not dtypes.is_float(wanted.dtype):
            np.testing.assert_array_equal(found, wanted, where)
            continue
        tolerance = max(_TOLERANCE, 4 * 2.0 ** -precision(wanted.dtype)[0])
        found, wanted = found.astype(dtypes.F64), wanted.astype(dtypes.F64)
        largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
        np.testing.assert_allclose(found, wanted, 0, tolerance * largest, err_msg=where)


def module_of(build: Callable[..., nn.Op], *types: nn.TensorType | str) -> ModuleOp:
    """A module of the one op that `build` makes of its inputs. A type may be text: "[n, 5], f32"."""
    block = Block(
        arg_types=[
            read_all(f"<{t}>", nn.TensorType.read_body) if isinstance(t, str) else t for t in types
        ]
    )
    op = nn.Builder(block, Facts()).insert(build(*arguments(block)))
    return new_module(block, op.outputs, (), ())


def _load(source: Source) -> ModuleOp:
    with plugins.using():
        return load_module(text.parse_module(source) if isinstance(source, str) else source)


def _runs(module: ModuleOp, inputs: Inputs) -> list[tuple[Sequence[Array], list[Array]]]:
    """Inputs with their right outputs. The reference also checks each op's inferred shapes."""
    if inputs is not None:
        return [(arrays, reference.run(module, arrays)) for arrays in inputs]
    runs: list[tuple[Sequence[Array], list[Array]]] = []
    refusal = None
    for arrays in map(Sampler(module), range(10 * _RUNS)):
        try:
            runs.append((arrays, reference.run(module, arrays)))
        except InputError as error:
            refusal = error
        if len(runs) == _RUNS:
            break
    assert runs, f"every drawn input was refused, so give the inputs explicitly: {refusal}"
    return runs


def _assert_same_text(before: str, after: str, what: str) -> None:
    lines = unified_diff(before.splitlines(), after.splitlines(), lineterm="")
    assert before == after, "\n".join([what, *lines])


def check_engines(
    source: Source, inputs: Inputs = None, engines: Sequence[EngineName] = ("loop", "c")
) -> None:
    """The engines give what the reference gives on the module as it is."""
    module = _load(source)
    runs, names = _runs(module, inputs), input_names(main_function(module))
    for engine in engines:
        model = tenfold.compile(module, engine=engine)
        for arrays, expected in runs:
            actual = model.run(None, dict(zip(names, arrays, strict=True)), seed=0)
            assert_close(actual, expected, f"engine {engine} on {[a.shape for a in arrays]}")


def check_op(
    build: Callable[..., nn.Op],
    *types: nn.TensorType | str,
    inputs: Inputs = None,
    engines: Sequence[EngineName] = ("loop", "c"),
) -> None:
    """The op survives printing and parsing, has the shapes it infers, and all engines agree.

    `build` is the op's class, or a function that adds its parameters.
    """
    module = module_of(build, *types)
    printed = text.print_module(module)
    for generic in False, True:
        parsed = _load(text.print_module(module, generic))
        _assert_same_text(printed, text.print_module(parsed), "the op reads back differently")
    check_engines(module, inputs, engines)


def check_pass(step: ModulePass, source: Source, inputs: Inputs = None) -> ModuleOp:
    """Each stage leaves valid IR with the same values, and a second run changes nothing.

    Returns the result of the pass. The source is left as it is.
    """
    module = _load(source)
    runs = _runs(module, inputs)
    before = text.print_module(module)
    for stage in flatten([step]):
        stage.apply(text.new_context(), module)
        text.verify_module(module)
        if before != (before := text.print_module(module)):
            for arrays, expected in runs:
                what = f"after {stage.name} on {[array.shape for array in arrays]}"
                assert_close(reference.run(module, arrays), expected, what)
    again = module.clone()
    step.apply(text.new_context(), again)
    _assert_same_text(before, text.print_module(again), f"a second {step.name} changes the IR")
    return module
