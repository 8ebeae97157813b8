from dataclasses import dataclass

import pytest
from xdsl.passes import ModulePass

from tenfold.dialects import nn, text
from tenfold.errors import ModelError
from tenfold.ir import locations
from tenfold.ir.declarative import describe
from tenfold.shapes.facts import Facts, at_most
from tenfold.testing import check_pass, module_of
from tenfold.transforms import PASSES
from tenfold.transforms.canonicalize import Canonicalize
from tenfold.transforms.optimize import Optimize
from tenfold.transforms.places import optimization
from tenfold.transforms.record import recording
from tenfold.transforms.rewriter import Decline, PatternPass, rewrite

VECTOR = "!nn.tensor<[n], f32>"


def function(*lines):
    head, tail = f"func.func @main(%x: {VECTOR}) -> {VECTOR} {{", f"func.return %y : {VECTOR} }}"
    return text.parse_module("\n".join([head, *lines, tail]), "f")


def ops(module):
    return [op for op in module.walk() if isinstance(op, nn.Op)]


def test_a_fused_op_names_the_ops_it_absorbed():
    module = check_pass(Optimize(), function("%s = nn.sigmoid %x", "%y = nn.mul %x, %s"))
    (silu,) = ops(module)
    assert [describe(place) for place in locations.places(silu.location)] == ["f:2:1", "f:3:1"]


def test_a_sinking_transpose_leaves_each_op_its_own_location():
    module = function(
        "%e = nn.expand %x {shape = [2, n]}",
        "%t = nn.transpose %e {perm = [1, 0]}",
        "%a = nn.softmax %t {axis = 0}",
        "%b = nn.reduce %a {kind = max, axes = [1]}",
        "%y = nn.reshape %b {shape = [n]}",
    )
    found = {op.name: op.location for op in ops(check_pass(Optimize(), module))}
    assert [describe(place) for place in locations.places(found["nn.reduce"])] == ["f:5:1"]


def test_patterns_that_undo_each_other_are_named():
    def flip(op: nn.Add, b):
        return nn.Add(op.rhs, op.lhs)

    with pytest.raises(ModelError, match="never come to rest; the busiest: flip"):
        rewrite(function("%y = nn.add %x, %x"), [flip], "test")


def test_a_replacement_of_another_type_is_refused():
    def wrong(op: nn.Tanh, b):
        return nn.IsNaN(op.input)

    with pytest.raises(ModelError, match=r"the pattern wrong replaces .*f32> with .*i1>"):
        rewrite(function("%y = nn.tanh %x"), [wrong], "test")


def test_a_pattern_that_declines_leaves_nothing_behind():
    def hesitant(op: nn.Tanh, b):
        b(nn.Exp(op.input))
        b.require(at_most(op.input.type.size, 3), "too long")
        raise Decline("on second thoughts")

    def observer(op: nn.Tanh, b):
        assert not b.facts.proves(at_most(op.input.type.size, 3))

    module = function("%y = nn.tanh %x")
    with recording() as record:
        rewrite(module, [hesitant, observer], "test")
    assert [op.name for op in ops(module)] == ["nn.tanh"]
    assert [(describe(r.location), r.message) for r in record.remarks] == [
        ("f:2:1", "on second thoughts")
    ]


def test_a_long_chain_takes_few_visits_and_no_recursion():
    count, visits = 1500, []
    chain = [f"%v{i + 1} = nn.neg %v{i}" for i in range(count)]

    def cancel(op: nn.Neg, b):
        visits.append(op)
        return inner.input if isinstance(inner := nn.producer(op.input), nn.Neg) else None

    dead = [f"%d{i + 1} = nn.abs %d{i}" for i in range(count)]
    module = function("%v0 = nn.exp %x", *chain, f"%y = nn.exp %v{count}", "%d0 = nn.exp %x", *dead)
    with recording() as record:
        rewrite(module, [cancel], "test")
    assert [op.name for op in ops(module)] == ["nn.exp", "nn.exp"]
    assert len(visits) <= 2 * count
    assert record.statistics == {("test", "cancel"): count // 2, ("test", "dead ops"): count + 1}


def test_a_constant_division_by_zero_is_left_for_the_run():
    module = module_of(nn.Neg, "[], i32")
    b = nn.Builder(neg := ops(module)[0], Facts())
    neg.operands = [b(nn.Div(b.constant(1, "i4"), b.constant(0, "i4")))]
    Canonicalize().apply(text.new_context(), module)
    assert "nn.div" in [op.name for op in ops(module)]


def test_plugins_join_optimize():
    seen = []

    @optimization
    def abs_of_neg(op: nn.Abs, b):
        return nn.Abs(neg.input) if isinstance(neg := nn.producer(op.input), nn.Neg) else None

    @optimization
    @dataclass(frozen=True)
    class Census(ModulePass):
        name = "census"

        def apply(self, ctx, op):
            seen.append([inner.name for inner in ops(op)])

    lines = "%s = nn.sigmoid %x", "%m = nn.mul %x, %s", "%n = nn.neg %m", "%y = nn.abs %n"
    check_pass(Optimize(), function(*lines))
    assert seen[0] == ["nn.silu", "nn.abs"]
    assert PASSES["census"]() is Census


def rewritten(pattern, *lines):
    rewrite(module := function(*lines), [pattern], "test")
    text.verify_module(module)
    return module


def sibling(op, kind):
    return next((use.operation for use in op.input.uses if isinstance(use.operation, kind)), None)


def test_a_pattern_replaces_an_earlier_op_too():
    def share(op: nn.Cosh, b):
        if sinh := sibling(op, nn.Sinh):
            up, down = b(nn.Exp(op.input)), b(nn.Exp(b(nn.Neg(op.input))))
            half = b.like(0.5, up)
            b.replace(sinh, nn.Mul(b(nn.Sub(up, down)), half))
            return nn.Mul(b(nn.Add(up, down)), half)

    step = type("Share", (PatternPass,), {"name": "share", "patterns": lambda _: [share]})()
    lines = "%s = nn.sinh %x", "%t = nn.tanh %s", "%c = nn.cosh %x", "%y = nn.add %t, %c"
    names = [op.name for op in ops(check_pass(step, function(*lines)))]
    assert names.count("nn.exp") == 2 and not {"nn.sinh", "nn.cosh"} & set(names)


def test_an_op_moves_up_with_the_bind_of_its_symbol():
    def use_later(op: nn.Abs, b):
        return None if not (last := sibling(op, nn.Add)) else b.replace(op, last.result)

    module = rewritten(
        use_later,
        *("%a = nn.abs %x", "%t = nn.tanh %a", "%i = nn.constant i64[3]", "nn.bind %i, k"),
        *("%r = nn.iota {size = k}", "%f = nn.cast %r {to = f32}"),
        *("%s = nn.reduce %f {kind = sum, axes = [0]}", "%l = nn.add %x, %s", "%y = nn.mul %t, %l"),
    )
    assert [op.name for op in ops(module)][:3] == ["nn.constant", "nn.bind", "nn.iota"]


@pytest.mark.parametrize("declines", [False, True])
def test_a_pattern_erases_a_guard_and_leaves_its_root(declines):
    def unguard(op: nn.Relu, b):
        if isinstance(op.prev_op, nn.Guard):
            b.erase(op.prev_op)
            if declines:
                raise Decline("on second thought")

    module = rewritten(unguard, "nn.guard n >= 2", "%y = nn.relu %x")
    assert [op.name for op in ops(module)] == ["nn.guard"] * declines + ["nn.relu"]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda op, b: b.erase(op.input.owner), "erases a nn.exp that nn.tanh uses"),
        (lambda op, b: b.replace(op.input.owner, op.result), "makes a value depend on itself"),
        (lambda op, b: b.replace(op.input.owner, b.like(0, op.input)), "replaces .* with"),
    ],
)
def test_an_edit_that_breaks_the_function(edit, message):
    def careless(op: nn.Tanh, b):
        edit(op, b)

    with pytest.raises(ModelError, match=f"the pattern careless {message}"):
        rewritten(careless, "%e = nn.exp %x", "%y = nn.tanh %e")
