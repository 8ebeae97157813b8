"""How names, types, numbers and text are written in C. A name from a model always stays text."""

import re
from collections.abc import Iterable

import numpy as np

from tenfold.backend.templates import inert
from tenfold.errors import UnsupportedError
from tenfold.ir import dtypes
from tenfold.ir.dtypes import Array, DType
from tenfold.ir.syntax import show_scalar

_RESERVED = re.compile(
    r"""auto|break|case|char|const|continue|default|do|double|else|enum|extern|float|for|goto|if
    |inline|int|long|register|restrict|return|short|signed|sizeof|static|struct|switch|typedef
    |union|unsigned|void|volatile|while|alignas|alignof|asm|bool|constexpr|false|nullptr|true
    |static_assert|thread_local|typeof\w*|linux|unix|sun|mips|sparc|vector|pixel|errno|math_\w+
    |(a?(sin|cos|tan)h?|sqrt|floor|ceil|rint|exp|expm1|log|log1p|erf|pow|fma|fmod|fabs)f?
    |memcpy|run|\w+_t|(tf|tenfold)_\w*|(i|u|b?f)(1|8|16|32|64|386)(x\w+)?""",
    re.VERBOSE,
)


def identifier(text: str) -> str:
    """Lower-case letters, digits and underscores that recall `text`."""
    return "_".join(re.findall(r"[a-z0-9]+", text.lower()))[:40].rstrip("_")


class Names:
    """Hands out the identifiers of one function."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)
        self._counts: dict[str, int] = {}

    def fresh(self, hint: str) -> str:
        stem = identifier(hint).removeprefix("tf_")
        # No number could make some stems free.
        if not stem[:1].isalpha() or _RESERVED.fullmatch(f"{stem}_1"):
            stem = f"n{stem}"
        name = stem
        while name in self._taken or _RESERVED.fullmatch(name):
            name = self._next(f"{stem}_")
        self._taken.add(name)
        return name

    def numbered(self, letter: str) -> str:
        while (name := self._next(letter)) in self._taken:
            pass
        self._taken.add(name)
        return name

    def _next(self, stem: str) -> str:
        self._counts[stem] = self._counts.get(stem, 0) + 1
        return f"{stem}{self._counts[stem]}"


def grouped(expression: str) -> str:
    return expression if re.fullmatch(r"\w+", expression) else f"({expression})"


def string(text: str) -> str:
    """A literal of plain ASCII. A question mark is escaped since it could start a trigraph."""
    data = text.replace("\0", "\\0").encode(errors="replace")[:4000]
    escaped = re.sub(rb'[^ -~]|["\\?]', lambda match: b"\\%03o" % match[0][0], data)
    return '"' + escaped.decode().replace("\\012", "\\n") + '"'


def comment(text: str) -> str:
    return "/* " + "\n   ".join(map(inert, text.split("\n"))) + " */"


def scalar_type(dtype: DType) -> str:
    return dtypes.NAMES[dtype].replace("ui", "u")


def standard_type(dtype: DType) -> str:
    """The type in C's own words, since a library's headers may have other uses for our short ones."""
    if dtype in (dtypes.F32, dtypes.F64):
        return "float" if dtype == dtypes.F32 else "double"
    return f"{'u' * (dtype.kind != 'i')}int{8 * dtype.itemsize}_t"


def integer(value: int) -> str:
    """A literal that int64_t holds."""
    if not -(2**63) <= value < 2**63:
        raise UnsupportedError(f"the size {value} does not fit 64 bits")
    return "INT64_MIN" if value == -(2**63) else str(value)


def literal(value: Array | np.generic) -> str:
    """The exact value of a scalar. That of a half is its bits."""
    dtype = value.dtype
    if dtypes.computed_in(dtype) != dtype:
        return hex(np.asarray(value).view(dtypes.U16).item())
    if dtype.kind != "f":
        return f"{value.item()}u" if dtype == dtypes.U64 else integer(int(value.item()))
    if np.isfinite(value):
        return show_scalar(dtype.type(value)) + "f" * (dtype == dtypes.F32)
    return "NAN" if np.isnan(value) else "INFINITY" if value.item() > 0 else "-INFINITY"
