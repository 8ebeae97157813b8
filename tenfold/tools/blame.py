"""Once `check` has found a pass at fault, narrows that down to a value and to a pattern."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from tenfold.dialects.nn.function import main_function
from tenfold.interpreters import reference
from tenfold.ir.declarative import describe
from tenfold.ir.dtypes import Array
from tenfold.transforms.record import recording


def values_of(module: ModuleOp, inputs: Sequence[Array]) -> dict[SSAValue, Array]:
    """Every value of a run on the reference engine."""
    values = dict[SSAValue, Array](zip(main_function(module).body.block.args, inputs, strict=True))
    reference.run(
        module, inputs, lambda op, arrays: values.update(zip(op.results, arrays, strict=True))
    )
    return values


def first_wrong_value(
    old: ModuleOp,
    new: ModuleOp,
    earlier: Mapping[SSAValue, SSAValue],
    inputs: Sequence[Array],
    agree: Callable[[Array, Array], bool],
) -> str | None:
    """Finds the first op that survived the pass and went wrong, then the operand to blame.

    `earlier` maps the values that survived in `new` to their copies in `old`.
    """
    before, after = values_of(old, inputs), values_of(new, inputs)
    block, old_block = (main_function(module).body.block for module in (new, old))
    for op in block.ops:
        if op is block.last_op:
            twin = old_block.last_op
        elif op.results and (result := earlier.get(op.results[0])) is not None:
            if agree(after[op.results[0]], before[result]):
                continue
            twin = result.owner
        else:
            continue
        assert isinstance(twin, Operation)
        right = [before[value] for value in twin.operands]
        wrong = (v for v in op.operands if not any(agree(after[v], array) for array in right))
        if (value := next(wrong, op.results[0] if op.results else None)) is not None:
            owner = value.owner if isinstance(value.owner, Operation) else op
            place = describe(owner.location) or "an unknown place"
            return f"the first wrong value is the {value.type} of {owner.name}, at {place}"
    return None


def first_wrong_rewrite(goes_wrong: Callable[[], bool]) -> tuple[str, str] | None:
    """The name of the pattern at fault and the place of its op, if a pattern is at fault.

    `goes_wrong` applies the pass afresh. This bisects on the number of rewrites that it may make.
    """

    def attempt(limit: float) -> tuple[bool, tuple[str, str] | None]:
        with recording(limit) as record:
            is_wrong = goes_wrong()
        tried = record.last_tried
        return is_wrong, tried and (tried[0], describe(tried[1]) or "an unknown place")

    with recording() as whole:
        goes_wrong()
    # A pattern that crashes has not been counted, so the search goes one further.
    fewest = bisect_left(range(whole.rewrites + 1), True, key=lambda limit: attempt(limit)[0])
    return attempt(fewest)[1]
