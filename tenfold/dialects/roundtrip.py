"""Checks that a module loses nothing when it is printed and parsed again."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import zip_longest

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from tenfold.errors import ModelError
from tenfold.ir.declarative import describe


def expect_same_ir(module: ModuleOp, parsed: ModuleOp, form: str) -> None:
    """Compares the ops themselves, since their texts would agree on what a printer leaves out."""
    for before, after in zip_longest(_parts(module), _parts(parsed)):
        if before is None or after is None:
            raise ModelError("it reads back with another number of ops", form)
        (op, old), (_, new) = before, after
        for part in [*old, *new]:
            if old.get(part) != new.get(part):
                message = f"{op.name} reads back as other IR: its {part} differs"
                raise ModelError(message, describe(op.location), [f"this is in the {form}"])


def _parts(module: ModuleOp) -> Iterator[tuple[Operation, dict[str, object]]]:
    """Each op, with everything that it consists of."""
    numbers: dict[SSAValue, int] = {}

    def number(value: SSAValue) -> int:
        return numbers.setdefault(value, len(numbers))

    for op in module.walk():
        blocks = [block for region in op.regions for block in region.blocks]
        defined = [*op.results, *(argument for block in blocks for argument in block.args)]
        parts: dict[str, object] = {
            "name": op.name,
            "list of operands": [number(value) for value in op.operands],
            "type": [(number(value), str(value.type)) for value in defined],
            "body": [sum(1 for _ in block.ops) for block in blocks],
        }
        parts |= {f"parameter '{name}'": str(value) for name, value in op.properties.items()}
        parts |= {f"attribute '{name}'": str(value) for name, value in op.attributes.items()}
        yield op, parts
