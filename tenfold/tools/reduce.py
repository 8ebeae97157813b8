"""Shrinks a model that fails `tenfold check`.

Any set of a function's ops is a function too: what the others computed becomes its inputs, which
are fed the arrays of the original run. Ever smaller stretches of ops are dropped for as long as
the same pass fails in the same way.
"""

from __future__ import annotations

import shlex
import sys
from argparse import Namespace
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass

from tenfold.dialects import nn
from tenfold.dialects.loop.verifier import is_lowered
from tenfold.dialects.nn.constants import weight_store
from tenfold.dialects.nn.function import main_function, new_module
from tenfold.dialects.nn.op import arguments
from tenfold.dialects.nn.shapes import refine_shapes
from tenfold.dialects.signature import signature_of
from tenfold.dialects.text import print_module, verify_module
from tenfold.errors import Error, InputError
from tenfold.frontend.saving import save_module
from tenfold.frontend.sources import load_module
from tenfold.ir.dtypes import Array
from tenfold.tools.arrays import write_arrays
from tenfold.tools.blame import values_of
from tenfold.tools.check import Checker, Verdict
from tenfold.tools.display import print_json
from tenfold.tools.subject import Subject


@dataclass(frozen=True)
class Case:
    module: ModuleOp
    feeds: Mapping[str, Array]

    @property
    def ops(self) -> list[nn.Op]:
        return [op for op in main_function(self.module).body.block.ops if isinstance(op, nn.Op)]

    def static(self) -> Case:
        signature = signature_of(self.module)
        return Case(
            load_module(self.module, signature.bind(signature.arrange(self.feeds))), self.feeds
        )

    def part(self, kept: Sequence[nn.Op], values: Mapping[SSAValue, Array]) -> Case:
        """The function of the kept ops. Raises Error if they make none."""
        inside = {inner for op in kept for inner in op.walk()}

        def is_cut(value: SSAValue) -> bool:
            owner = value.owner
            return (owner if isinstance(owner, Operation) else owner.parent_op()) not in inside

        used = (value for op in kept for inner in op.walk() for value in inner.operands)
        inputs = list(dict.fromkeys(filter(is_cut, used)))
        inputs += self._binders(kept, inputs)
        block = Block(arg_types=[value.type for value in inputs])
        copies = dict[SSAValue, SSAValue](zip(inputs, block.args, strict=True))
        for op in kept:
            block.add_op(op.clone(copies, clone_name_hints=False))
        outputs = [
            copies[result]
            for op in kept
            for result in op.results
            if not _defines_constant(op) and any(use.operation not in inside for use in result.uses)
        ]
        names = [f"x{number}" for number in range(len(inputs))]
        for name, arg in zip(names, block.args, strict=True):
            arg.name_hint = name
        store = (
            weight_store(self.module) if any(isinstance(op, nn.Weight) for op in inside) else None
        )
        module = new_module(block, outputs, [], [], store)  # pyright: ignore[reportArgumentType]
        refine_shapes(main_function(module))
        verify_module(module)
        return Case(
            module, {name: values[value] for name, value in zip(names, inputs, strict=True)}
        )

    def _binders(self, kept: Sequence[nn.Op], inputs: Sequence[SSAValue]) -> list[nn.Value]:
        """The original inputs that are needed only to give symbols their values."""
        sizes = [size for x in inputs if isinstance(x.type, nn.TensorType) for size in x.type.shape]
        needed = {
            name for size in [*sizes, *(s for op in kept for s in op.dims())] for name in size.names
        }
        needed.difference_update(size.name for size in sizes)
        args = arguments(main_function(self.module).body.block)
        return [arg for arg in args if any(size.name in needed for size in arg.type.shape)]


def _defines_constant(op: Operation) -> bool:
    return isinstance(op, nn.Constant | nn.Weight)


def shrink(case: Case, fails: Callable[[Case], bool]) -> Case:
    """A smallest part of `case` that still fails.

    It first drops ops that compute, each with its constants, and then turns constants into inputs.
    """
    if fails(static := case.static()):
        case = static
    values = values_of(case.module, signature_of(case.module).arrange(case.feeds))
    everything, best = case.ops, case

    def with_constants(ops: list[nn.Op]) -> list[nn.Op]:
        used = {value.owner for op in ops for inner in op.walk() for value in inner.operands}
        chosen = set(ops)
        return [op for op in everything if op in chosen or (_defines_constant(op) and op in used)]

    def still_fails(ops: list[nn.Op]) -> bool:
        nonlocal best
        try:
            smaller = case.part(ops, values)
        except Error:
            return False
        if failed := fails(smaller):
            best = smaller
        return failed

    computing = [op for op in everything if not _defines_constant(op)]
    kept = _minimize(computing, lambda ops: still_fails(with_constants(ops)))
    _minimize(with_constants(kept), still_fails)
    return best


def _minimize(items: list[nn.Op], suffices: Callable[[list[nn.Op]], bool]) -> list[nn.Op]:
    """Drops halves, quarters and so on, the last first, until no single item can go."""
    stretch = len(items)
    while len(items) > 1:
        stretch, count = min(-(-stretch // 2), len(items) // 2), len(items)
        for start in reversed(range(0, count, stretch)):
            if (rest := items[:start] + items[start + stretch :]) and suffices(rest):
                items = rest
        if stretch == 1 and len(items) == count:
            break
    return items


def command(args: Namespace) -> int:
    sources = {path.resolve() for path in (args.model, args.inputs) if path}
    for path in (args.output, args.output.with_suffix(".npz")) if args.output else ():
        if path.resolve() in sources:
            raise InputError("the result would replace this; choose another name", str(path))
    subject = Subject(args)
    module, trials = subject.imported_with_trials()
    checker, stages = Checker(module, trials, subject), subject.stages(module, args.passes)
    verdicts = list(checker.verdicts(stages))
    if not verdicts or not (fault := verdicts[-1]).is_fault:
        raise InputError("the engines agree after every pass, so there is nothing to reduce")
    pattern = checker.explained(fault, stages).pattern
    suspects = stages[checker.applied : len(verdicts)]

    def fails(case: Case) -> bool:
        nonlocal fault
        found = _last_verdict(case, suspects, checker)
        if found is None or not _is_alike(found, fault, lowered=is_lowered(checker.module)):
            return False
        fault = found
        return True

    case = shrink(Case(checker.sound, checker.trial.feeds), fails)
    pipeline, text = ",".join(map(str, suspects)), print_module(case.module)
    summary = f"{len(case.ops)} op{'s' * (len(case.ops) != 1)} left; {fault.diagnostic().place}: {fault.detail}"
    print(summary, file=sys.stderr)
    if pattern:
        fault = replace(fault, pattern=pattern)
        print(f"note: the pattern at fault is '{pattern}'", file=sys.stderr)
    if args.output:
        save_module(case.module, args.output)
        write_arrays(inputs := args.output.with_suffix(".npz"), case.feeds)
        plugins = [word for file in args.plugin for word in ("--plugin", file)]
        again = ["tenfold", "check", args.output, "--inputs", inputs, "-p", pipeline, *plugins]
        print(f"note: to see it again: {shlex.join(map(str, again))}", file=sys.stderr)
    if args.json:
        print_json({"ops": len(case.ops), "passes": pipeline, "fault": vars(fault), "ir": text})
    elif not args.output:
        sys.stdout.write(text)
    return 0


def _last_verdict(case: Case, stages: Sequence[ModulePass], like: Checker) -> Verdict | None:
    try:
        checker = Checker(case.module.clone(), [case.feeds], like.subject)
    except Error:
        return None
    return list(checker.verdicts(stages))[-1]


def _is_alike(found: Verdict, fault: Verdict, lowered: bool) -> bool:
    """Whether a smaller model has the same fault.

    After lowering any fault counts: a wrong kernel shows in C while the model is large, and in the
    loop engine once it is small.
    """
    return found.is_fault if lowered else found.status == fault.status
