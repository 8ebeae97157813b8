"""The types that each op of the loop dialect takes and gives."""

from __future__ import annotations

from tenfold.dialects import loop
from tenfold.dialects.loop import Element, IntegerOp
from tenfold.ir import dtypes
from tenfold.ir.declarative import expect
from tenfold.ir.dtypes import BF16, BOOL, F16, F32, I32, I64, U8
from tenfold.ir.primitives import PRIMITIVES

MAX_STACK = 2**20
"""How many bytes one `loop.local` may have."""


def check_types(op: loop.Op) -> None:
    match op:
        case loop.Arithmetic():
            _check_arithmetic(op, [arg.type.data for arg in op.args], op.element)
        case loop.Load() | loop.Store():
            value = op.element if isinstance(op, loop.Load) else op.value.type.data
            held = op.buffer.type.data
            fits = value == held or (held.lanes == 1 and held.dtype == value.dtype)
            expect(op, fits, f"a buffer of {held} does not hold {value}")
            plain = held.lanes == 1 or (op.stride == 1 and op.count is None)
            expect(op, plain, "a buffer of vectors takes no stride or count")
        case loop.Local():
            size = op.size * op.element.lanes * op.element.dtype.itemsize
            expect(op, 0 <= size <= MAX_STACK, f"must have from 0 to {MAX_STACK} bytes")
        case loop.View():
            expect(op, op.element.lanes == 1, "must have scalar elements")
            held = op.buffer.type.data
            expect(op, held.lanes == 1 or held.dtype != BOOL, "cannot view vectors of i1")
        case loop.Weight():
            expect(op, op.element.dtype == op.recipe.type.dtype, "must have the recipe's type")
        case loop.Seed():
            expect(op, op.element == Element(dtypes.U64), "must hold a ui64")
        case loop.Constant():
            array = op.value.array
            fits = array.dtype == op.element.dtype and array.shape in ((), (op.element.lanes,))
            expect(op, fits, f"{op.value} is not a value of {op.element}")
        case loop.Size():
            expect(op, op.element == Element(I64), "must be an i64")
        case loop.Bind():
            expect(op, op.value.type.data == Element(I64), "takes an i64")
        case loop.Check():
            expect(op, op.condition.type.dtype == BOOL, "takes an i1")
        case loop.Splat():
            expect(
                op, op.value.type.data == Element(op.element.dtype), "takes a scalar of its type"
            )
        case loop.Shuffle():
            lanes, source = op.element.lanes, op.first.type
            alike = source == op.second.type and source.dtype == op.element.dtype
            vectors = min(lanes, source.lanes) > 1
            expect(op, alike and vectors, "operands and result must be vectors of one type")
            valid = len(op.picks) == lanes and all(0 <= i < 2 * source.lanes for i in op.picks)
            expect(op, valid, f"needs {lanes} picks from 0 to {2 * source.lanes - 1}")
        case IntegerOp():
            expect(op, not (fault := op.fault()), fault or "")
        case loop.Gemm(format=format_):
            expect(op, not (fault := format_.fault()), fault or "")
            wanted = [Element(dtype) for dtype in (format_.lhs, format_.rhs, format_.sums)]
            given = [buffer.type.data for buffer in (op.a, op.b, op.c)]
            expect(op, given == wanted, f"takes buffers of ({', '.join(map(str, wanted))})")
            expect(op, op.run is not None or op.jump == 0, "a jump needs a run")
            expect(op, op.run is None or not format_.paired, "a paired format has no run")
            _check_scales(op)
        case loop.Reduce():
            primitive = PRIMITIVES["add" if op.kind in ("sum", "prod") else "larger"]
            expect(op, primitive.accepts(op.element.dtype), f"does not take {op.element}")
        case loop.Choose():
            plain = all(len(condition.cases) == 1 for condition in op.conditions)
            expect(op, plain, "takes only ==, >= and <=")
        case loop.Checked():
            expect(op, op.condition.type.data == Element(BOOL), "the condition must be an i1")
            expect(op, op.value.type.data == op.element, "must have the type of its value")
        case loop.Fold():
            dtype = op.value.type.dtype
            expect(op, PRIMITIVES[op.kind].accepts(dtype), f"does not take {dtypes.NAMES[dtype]}")
            expect(op, op.element == Element(dtype), "gives a scalar of the operand's type")
        case _:
            pass


def _check_scales(op: loop.Gemm) -> None:
    if not op.format.block:
        return expect(op, not op.scales, "only a format with blocks has scales")
    allowed = [(F32,), (F32, F16, BF16), (I32,) if op.format.paired else (F32, U8)]
    fits = all(
        x.type.lanes == 1 and x.type.dtype in types
        for x, types in zip(op.scales, allowed, strict=False)
    )
    expect(
        op,
        fits and len(op.scales) in (2 + op.format.paired, 3),
        "takes scales of f32 and of floats, and zero points of f32 or ui8; if paired, of i32",
    )
    expect(
        op,
        op.run is None and op.accumulate == 0,
        "a format with blocks has no run, and cannot accumulate",
    )


def _check_arithmetic(op: loop.Arithmetic, args: list[Element], result: Element) -> None:
    primitive = PRIMITIVES.get(op.name.removeprefix("loop."))
    arity = primitive.arity if primitive else 3 if isinstance(op, loop.Select) else 1
    expect(op, len(args) == arity, f"takes {arity} operands")
    expect(op, all(arg.lanes == result.lanes for arg in args), "lanes must agree")
    dtype = args[-1].dtype
    if primitive:
        expect(op, len(set(args)) == 1, "the operands must have one type")
        expect(op, primitive.accepts(dtype), f"does not take {dtypes.NAMES[dtype]}")
        wanted = Element(BOOL if primitive.compares else dtype, result.lanes)
        expect(op, result == wanted, f"gives {wanted}, not {result}")
    elif isinstance(op, loop.Select):
        fits = args[0].dtype == BOOL and args[1] == args[2] == result
        expect(op, fits, "takes an i1 and two values of its type")
    elif isinstance(op, loop.Bitcast):
        expect(op, dtype.itemsize == result.dtype.itemsize, "the sizes must agree")
