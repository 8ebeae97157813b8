"""What must hold of every op and of every pass. A check that fails raises AssertionError."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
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
from tenfold.dialects.roundtrip import expect_same_ir
from tenfold.errors import InputError, ModelError
from tenfold.frontend.sources import load_module
from tenfold.interpreters import reference
from tenfold.ir.dtypes import Array
from tenfold.ir.syntax import read_all
from tenfold.shapes.facts import Facts
from tenfold.testing.closeness import Example
from tenfold.testing.samples import Sampler
from tenfold.tools.input_sizes import InputSizes
from tenfold.transforms.pipeline import flatten

Inputs = Sequence[Sequence[Array]] | None
"""The arrays for each run. None draws some."""

Source = ModuleOp | Path | str
"""A module, a model's file, or IR text."""

_RUNS = 6
_MOST_ELEMENTS = 2**22
"""The largest inputs that are run to see whether a guard refuses them."""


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


def _examples(module: ModuleOp, inputs: Inputs) -> list[Example]:
    if inputs is not None:
        return [Example(module, arrays) for arrays in inputs]
    examples: list[Example] = []
    refusal = None
    for arrays in map(Sampler(module), range(10 * _RUNS)):
        try:
            examples.append(Example(module, arrays))
        except InputError as error:
            refusal = error
        if len(examples) == _RUNS:
            break
    assert examples, f"every drawn input was refused, so give the inputs explicitly: {refusal}"
    return examples


def _assert_same_text(before: str, after: str, what: str) -> None:
    lines = unified_diff(before.splitlines(), after.splitlines(), lineterm="")
    assert before == after, "\n".join([what, *lines])


def check_engines(
    source: Source, inputs: Inputs = None, engines: Sequence[EngineName] = ("loop", "c")
) -> None:
    """The engines give what the reference gives on the module as it is."""
    module = _load(source)
    examples, names = _examples(module, inputs), input_names(main_function(module))
    for engine in engines:
        model = tenfold.compile(module, engine=engine)
        for example in examples:
            actual = model.run(None, dict(zip(names, example.inputs, strict=True)), seed=0)
            example.assert_right(actual, f"engine {engine}")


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
    for form in "custom", "generic":
        parsed = _load(text.print_module(module, generic=form == "generic"))
        try:
            expect_same_ir(module, parsed, f"{form} form")
        except ModelError as error:
            raise AssertionError(f"the op reads back differently: {error}") from None
    check_engines(module, inputs, engines)


def check_pass(
    step: ModulePass, source: Source, inputs: Inputs = None, *, may_require: str | None = None
) -> ModuleOp:
    """Each stage leaves valid IR that accepts the same inputs and gives the same values, and a
    second run changes nothing.

    A new guard is allowed if its reason holds the text `may_require`. Returns the result of the
    pass, and leaves the source as it is.
    """
    original = _load(source)
    examples, module = _examples(original, inputs), original.clone()
    before = text.print_module(module)
    for stage in flatten([step]):
        stage.apply(text.new_context(), module)
        text.verify_module(module)
        if before != (before := text.print_module(module)):
            harder = _against_new_guards(original, module, stage, may_require)
            for example in [*examples, *harder]:
                try:
                    actual = reference.run(module, example.inputs)
                except InputError as error:
                    raise AssertionError(f"after {stage.name}, {example} fails: {error}") from None
                example.assert_right(actual, f"after {stage.name}")
    again = module.clone()
    step.apply(text.new_context(), again)
    _assert_same_text(before, text.print_module(again), f"a second {step.name} changes the IR")
    return module


def _against_new_guards(
    old: ModuleOp, new: ModuleOp, stage: ModulePass, allowed: str | None
) -> Iterator[Example]:
    """Looks for inputs that `old` takes and a guard of `new` does not.

    Where shapes alone decide that, it fails at once. Otherwise only a run can tell, so it gives
    the inputs to try.
    """
    sampler, after = Sampler(old), InputSizes(new)
    before, rng = sampler.accepted, np.random.default_rng(0)
    later = {c: reason for c, reason in after.later.items() if c not in before.later}
    for condition, reason in (after.conditions | later).items():
        if allowed is not None and allowed in reason:
            continue
        if before.facts.proves(condition) or not (suspects := sampler.against(condition)):
            continue
        is_certain = condition in after.conditions and not before.has_later_needs
        assert not is_certain, (
            f"{stage.name} adds the guard {condition}, which refuses {suspects[0]}"
        )
        small = [sizes for sizes in suspects if sampler.elements(sizes) <= _MOST_ELEMENTS]
        for sizes in small[:2] + small[2:][-2:]:
            with suppress(InputError):
                yield Example(old, sampler.arrays(sizes, rng))
