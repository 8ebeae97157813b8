"""The text of one C function: its blocks, its variables, and dims as C expressions."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache

from tenfold.backend import spelling
from tenfold.dialects.loop import Element
from tenfold.ir.dtypes import BOOL
from tenfold.shapes import dims
from tenfold.shapes.dims import Atom, Dim, Monomial
from tenfold.shapes.facts import Condition

_is_nonnegative = lru_cache(maxsize=4096)(dims.is_nonnegative)
_ELSE = "else"


def size_of(element: Element) -> int:
    """The bytes of a value. A lane of a vector of bools takes four."""
    is_mask = element.dtype == BOOL and element.lanes > 1
    return element.lanes * (4 if is_mask else element.dtype.itemsize)


@dataclass
class _CBlock:
    lines: list[str] = field(default_factory=list[str])
    variables: dict[str | Atom | Dim, str] = field(default_factory=dict[str | Atom | Dim, str])
    """The C variables of this block, by what they hold: a symbol's name, an atom or a dim."""


class Writer:
    """Collects the lines and variables of one C function.

    One with an `outer` writer writes a task of that function, and records what it uses from there.
    """

    def __init__(self, outer: Writer | None = None) -> None:
        self.outer = outer
        self.names: spelling.Names = outer.names if outer else spelling.Names()
        self.prelude: dict[str, str] = outer.prelude if outer else {}
        """The types, helpers and prototypes that must precede the function, by name."""
        self.captured_sizes: set[str] = set()
        self.captured_buffers: dict[str, str] = {}
        """The type of the elements of each buffer that is used from outside."""
        self.written: set[str] = set()
        """The buffers that have been stored to."""
        self._scopes = [_CBlock()]

    def line(self, text: str) -> None:
        self._scopes[-1].lines.append(text)

    def define(self, ctype: str, expression: str, letter: str = "v") -> str:
        name = self.names.numbered(letter)
        self.line(f"const {ctype} {name} = {expression};")
        return name

    @contextmanager
    def block(self) -> Generator[list[str]]:
        """A nested scope. What it yields takes the line that opens the block."""
        head: list[str] = []
        self._scopes.append(_CBlock())
        yield head
        body = self._scopes.pop().lines
        self._scopes[-1].lines += [f"{head[0]} {{", *_indented(body), "}"]

    def otherwise(self) -> None:
        """Goes on to the second branch of the `if` whose block is open."""
        self.line(_ELSE)
        self._scopes[-1].variables.clear()

    def function(self, head: str) -> str:
        return "\n".join([f"{head} {{", *_indented(self._scopes[0].lines), "}"])

    def helper(self, returned: str, name: str, parameters: str, body: Sequence[str]) -> str:
        """Puts an inline function into the prelude, and returns its name."""
        head = f"static inline TF_TARGET {returned} {name}({parameters}) {{"
        self.prelude[name] = "\n".join([head, *_indented(body), "}"])
        return name

    def type(self, element: Element) -> str:
        """The C type, which the prelude defines for a vector. A lane of bools is a mask of 32 bits."""
        lane = spelling.scalar_type(element.dtype)
        if element.lanes == 1:
            return lane
        name = f"{lane}x{element.lanes}"
        if name not in self.prelude:
            lane = "int32_t" if element.dtype == BOOL else spelling.standard_type(element.dtype)
            self.prelude[name] = f"TF_VECTOR({name}, {lane}, {element.lanes});"
        return name

    def pointer_type(self, buffer: str, ctype: str) -> str:
        return f"{ctype} *" if buffer in self.written else f"const {ctype} *"

    # Dims

    def declare(self, symbol: str, hint: str = "") -> str:
        """Names the variable that holds a symbol from here to the end of the block."""
        name = self._scopes[-1].variables[symbol] = self.names.fresh(hint or symbol)
        return name

    def knows(self, symbol: str) -> bool:
        return self._find(symbol) is not None or bool(self.outer and self.outer.knows(symbol))

    def index_type(self, size: Dim) -> str:
        """The C type of a variable that holds the dim."""
        return "int64_t"

    def index(self, size: Dim) -> str:
        """An expression of type int64_t, or a literal."""
        if size.constant is not None:
            return spelling.integer(size.constant)
        return self._polynomial(size)

    def offset(self, size: Dim) -> str:
        """Like `index`, for a position in memory. Its neighbours in the block share all but the constant."""
        rest = size.terms.get((), 0)
        if (base := size - rest).factors < 3:
            return self.index(size)
        if not (found := self._find(base)):
            name = self.define(self.index_type(base), self.index(base), "d")
            found = 0, self._scopes[-1].variables.setdefault(base, name)
        return found[1] + f" {'+-'[rest < 0]} {spelling.integer(abs(rest))}" * bool(rest)

    def condition(self, condition: Condition) -> str:
        if len(condition.cases) > 1:
            return f"({' || '.join(map(self.condition, condition.cases))})"
        return f"{self.index(condition.lhs)} {condition.relation} {self.index(condition.rhs)}"

    def _polynomial(self, size: Dim, cast: str = "") -> str:
        """A sum with the terms of outer loops first, so that the C compiler can hoist them together."""

        def term(monomial: Monomial, coefficient: int) -> tuple[int, bool, str]:
            found = sorted(map(self._atom, monomial))
            factors = [name for _, name in found]
            if abs(coefficient) != 1 or not factors:
                factors.insert(0, spelling.integer(abs(coefficient)))
            depth = found[-1][0] if found else len(self._scopes)
            return depth, coefficient < 0, cast + " * ".join(factors)

        terms = sorted(term(*pair) for pair in size.ordered_terms)
        text = "".join(f" {'+-'[negative]} {product}" for _, negative, product in terms)
        return text[3:] if text[1] == "+" else f"-{text[3:]}"

    def _find(self, key: str | Atom | Dim) -> tuple[int, str] | None:
        for depth, scope in enumerate(self._scopes):
            if key in scope.variables:
                return depth, scope.variables[key]
        return None

    def _atom(self, atom: Atom) -> tuple[int, str]:
        """The C variable of an atom, after the depth of its block. It is defined on first use."""
        if found := self._find(atom.name if atom.kind == "symbol" else atom):
            return found
        if atom.kind == "symbol":
            assert self.outer, f"{atom} is not defined"
            name = self.outer.index(atom.dim)
            self.captured_sizes.add(name)
            return 0, name
        expression, depth = self._expression(atom), self._depth(atom)
        name = self._scopes[depth].variables[atom] = self.names.numbered("d")
        self._scopes[depth].lines.append(
            f"const {self.index_type(atom.dim)} {name} = {expression};"
        )
        return depth, name

    def _depth(self, value: Atom | Dim) -> int:
        """The block to compute a value in: the outermost in which all its symbols are defined."""
        return max((self._atom(symbol)[0] for symbol in value.symbols), default=0)

    def _expression(self, atom: Atom) -> str:
        first, *rest = map(self.index, atom.args)
        if atom.kind == "scale":
            return f"tf_scale({first}, {atom.name}f)"
        if atom.kind == "floordiv" and all(map(_is_nonnegative, atom.args)):
            a, b = spelling.grouped(first), spelling.grouped(rest[0])
            if (by := atom.args[1].constant) is None:
                return f"{b} > 0 ? {a} / {b} : 0"
            if by.bit_count() == 1:
                return f"{a} >> {by.bit_length() - 1}"
            return f"(int64_t)((uint64_t){a} / {b})"
        return f"tf_{atom.kind}({first}, {rest[0]})"


class CheckedWriter(Writer):
    """The writer of the entry. It checks each dim for overflow, and computes it only once."""

    def index(self, size: Dim) -> str:
        if size.constant is not None or size.atom is not None:
            return super().index(size)
        if found := self._find(size):
            return found[1]
        if _is_small(size):
            expression = self._polynomial(size)
        else:
            wrapped, rough = (self._polynomial(size, cast) for cast in ("(u64)", "(f64)"))
            expression = f"tf_size(run, {wrapped}, {rough})"
        name = self._scopes[-1].variables[size] = self.define("int64_t", expression, "d")
        return name

    def _depth(self, value: Atom | Dim) -> int:
        return len(self._scopes) - 1


def _is_small(size: Dim) -> bool:
    """Whether no step of computing it can overflow."""
    largest = 0
    for monomial, term in size.terms.items():
        for atom in monomial:
            term *= max(1, *map(abs, atom.bounds({})))
        largest += abs(term)
    return largest < 2**61


def _indented(lines: Sequence[str]) -> list[str]:
    return ["} else {" if line == _ELSE else f"    {line}" for line in lines]
