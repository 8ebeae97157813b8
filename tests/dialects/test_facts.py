"""Whatever the facts conclude must hold at every point that passes their guards."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tenfold.errors import ModelError
from tenfold.shapes import dims
from tenfold.shapes.facts import Condition, Facts, at_most, equal
from tests.dialects.expressions import POINTS, build, expressions, table, value

h, n, w = map(dims.symbol, "hnw")
small = expressions(max_leaves=3)
relations = st.sampled_from(["==", "==", ">=", "<=", "broadcasts_to", "broadcasts_with"])
congruences = st.tuples(
    st.tuples(st.just("%"), st.sampled_from("hw"), st.integers(2, 4)),
    st.just("=="),
    st.integers(0, 1),
)
conditions = st.tuples(small, relations, small) | congruences


def truth(condition, point):
    """None where a side has no value."""
    lhs, relation, rhs = condition
    if None in ((a := value(lhs, point)), (b := value(rhs, point))):
        return None
    plain = {"==": a == b, ">=": a >= b, "<=": a <= b, "broadcasts_to": a in (1, b)}
    return plain.get(relation, a == b or 1 in (a, b))


def built(condition):
    return Condition(build(condition[0]), condition[1], build(condition[2]))


def require(given_conditions):
    """The facts, and the points that pass. Checks that the guards say just what was required."""
    facts, points = Facts(), POINTS
    for condition in given_conditions:
        points = [point for point in points if truth(condition, point) is not None]
        passing = [point for point in points if truth(condition, point)]
        try:
            facts.require(built(condition), "required")
        except ModelError:
            assert not passing
            break
        assert passing == [p for p in points if all(c.holds(p) for c, _ in facts.pending)]
        points = passing
    return facts, points


@given(st.lists(conditions, max_size=3), expressions())
def test_simplified_sizes_keep_their_values(given_conditions, expression):
    facts, points = require(given_conditions)
    size = build(expression)
    simple, (low, high) = facts.simplify(size), facts.bounds(size)
    for point, expected in table(expression, points):
        assert simple.evaluate(point) == expected
        assert low <= expected <= high


@given(st.lists(conditions, max_size=3), conditions)
def test_proofs_and_refutations(given_conditions, claim):
    facts, points = require(given_conditions)
    outcomes = {truth(claim, point) for point in points}
    assert not (facts.proves(built(claim)) and False in outcomes)
    assert not (facts.refutes(built(claim)) and True in outcomes)


@given(st.lists(conditions, max_size=2), small, small)
def test_exact_division(given_conditions, a, b):
    facts, points = require(given_conditions)
    if (quotient := facts.divide(build(a), build(b))) is not None:
        for point, _ in table(("+", a, b), points):
            assert quotient.evaluate(point) * value(b, point) == value(a, point)


@given(st.lists(conditions, max_size=1), st.lists(small, min_size=2, max_size=3))
def test_broadcasts_accept_what_numpy_does(given_conditions, sizes):
    facts, points = require(given_conditions)
    try:
        (result,) = facts.broadcast([(build(size),) for size in sizes])
    except ModelError:
        result = None
    for point in points:
        values = [value(size, point) for size in sizes]
        if None not in values and min(values) >= 0:
            accepted = result is not None and all(c.holds(point) for c, _ in facts.pending)
            assert accepted == (len(set(values) - {1}) <= 1)
            assert not accepted or {result.evaluate(point)} == (set(values) - {1} or {1})


def test_a_bound_removes_a_min():
    facts = Facts()
    facts.assume(at_most(n, 512))
    assert facts.simplify(dims.broadcast(n, dims.minimum(n, 512))) == n


def test_halving_and_doubling_is_stated_as_a_congruence():
    facts = Facts()
    facts.unify((h + 1) // 2 * 2, h, "skip connection")
    assert [str(condition) for condition, _ in facts.pending] == ["h mod 2 == 0"]
    assert facts.simplify(h // 2 * 2) == h


def test_what_cannot_hold_is_an_error():
    with pytest.raises(ModelError, match="never"):
        Facts().require(equal(h + 1, 0), "never")


def test_a_fork_keeps_its_assumptions():
    facts = Facts()
    facts.fork().assume(equal(h, w))
    assert not facts.same(h, w)


def test_what_a_fork_has_proved_stays_its_own():
    facts, small = Facts(), at_most(h, 9)
    assert not facts.proves(small)
    (branch := facts.fork()).assume(at_most(h, 4))
    assert branch.proves(small)
    assert not facts.proves(small)
    assert facts.history != branch.history
