"""The text of a kernel in CUDA C++. An index takes 32 bits wherever its range proves that enough."""

from __future__ import annotations

from tenfold.backend import spelling
from tenfold.backend.writer import Writer
from tenfold.dialects.loop import Element
from tenfold.shapes import dims
from tenfold.shapes.dims import Atom, Dim

INT_LIMIT = 2**31

KEYWORDS = (
    *("and", "and_eq", "bitand", "bitor", "catch", "class", "co_await", "co_return", "co_yield"),
    *("compl", "concept", "const_cast", "consteval", "constinit", "decltype", "delete", "explicit"),
    *("dynamic_cast", "export", "friend", "mutable", "namespace", "new", "noexcept", "not", "not_eq"),
    *("operator", "or", "or_eq", "private", "protected", "public", "reinterpret_cast", "requires"),
    *("static_cast", "template", "this", "throw", "try", "typeid", "typename", "using", "virtual"),
    *("xor", "xor_eq", "stdin", "stdout", "stderr"),
)  # fmt: skip
"""The names that C++ and the headers of nvcc reserve, beyond those of C."""


def _magnitude(size: Dim) -> int:
    """Bounds each partial result of the polynomial."""
    total = 0
    for monomial, term in size.terms.items():
        for atom in monomial:
            term *= max(1, *map(abs, atom.bounds({})))
        total += abs(term)
    return total


class DeviceWriter(Writer):
    def __init__(self, outer: Writer) -> None:
        super().__init__(outer)
        self.prelude = {}

    def type(self, element: Element) -> str:
        lane = spelling.scalar_type(element.dtype)
        if element.lanes == 1:
            return lane
        name = f"{lane}x{element.lanes}"
        self.prelude[name] = f"typedef tf_vector<{lane}, {element.lanes}> {name};"
        return name

    def index_type(self, size: Dim) -> str:
        return "int" if max(map(abs, size.bounds())) < INT_LIMIT else "int64_t"

    def offset(self, size: Dim) -> str:
        """Each is written whole, since its constant may be what takes it beyond 32 bits."""
        return self.index(size)

    def named(self, hint: str, value: Dim, most: int) -> Dim:
        """A symbol for a value from 0 to `most`, which is computed once, as far out of loops as it can be."""
        if not (found := self._find(value)):
            expression, depth = self.index(value), self._depth(value)
            name, block = self.names.fresh(hint), self._scopes[depth]
            alias = block.variables[value] = f"{hint}\0{name}"
            block.variables[alias] = name
            block.lines.append(f"const {self.index_type(dims.dim(most))} {name} = {expression};")
            found = depth, alias
        return dims.symbol(found[1], most + 1)

    def split(self, value: Dim, counter: Dim) -> tuple[Dim, Dim]:
        """The terms that are the same throughout a counter's loop, and the others."""
        terms = (Dim({monomial: c}) for monomial, c in value.terms.items())
        fixed = sum((term for term in terms if self._depth(term) < self._depth(counter)), dims.ZERO)
        return fixed, value - fixed

    def _polynomial(self, size: Dim, cast: str = "") -> str:
        if _magnitude(size) < INT_LIMIT:
            return super()._polynomial(size)
        # The terms that are small even together are added up in 32 bits.
        small = dims.ZERO
        for term in sorted((Dim({m: c}) for m, c in size.ordered_terms), key=_magnitude):
            small += term if _magnitude(small + term) < INT_LIMIT else 0
        large = size - small
        is_wide = all(m and all(self.index_type(a.dim) != "int" for a in m) for m in large.terms)
        text = super()._polynomial(large, "" if is_wide else "(int64_t)")
        if small == 0:
            return text
        rest = super()._polynomial(small)
        if len(small.terms) > 1:
            return f"{text} + ({rest})"
        return f"{text} - {rest[1:]}" if rest[0] == "-" else f"{text} + {rest}"

    def _expression(self, atom: Atom) -> str:
        if atom.kind == "floordiv" and all(map(dims.is_nonnegative, atom.args)):
            a, b = (spelling.grouped(self.index(arg)) for arg in atom.args)
            if (by := atom.args[1].constant) is not None and by.bit_count() == 1:
                return f"{a} >> {by.bit_length() - 1}"
            if by is not None and max(_magnitude(atom.args[0]), by) < INT_LIMIT:
                return f"(u32){a} / {b}"
            return f"tf_quotient({self.index(atom.args[0])}, {self.index(atom.args[1])})"
        return super()._expression(atom)
