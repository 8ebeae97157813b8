"""An ONNX graph under construction, with the symbolic shape of each value."""

import itertools
import math
from dataclasses import dataclass

import numpy as np
from onnx import helper, numpy_helper

from tenfold.shapes import dims

F32 = np.dtype(np.float32)

_COMMUTATIVE = {"Add", "Mul", "Max", "Min", "Equal", "And", "Or"}
_MOST_ELEMENTS = 150_000
_SIZES = 1, 2, 3, 4, 5, 7, 8, 9, 13, 16, 20, 35, 67
_OUTLIERS = 1e3, -1e7, 1e20, 9.96921e36, -3.4028235e38


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple
    dtype: np.dtype = F32
    exact: bool = False
    """No rounding has touched it, so it may be compared or truncated."""

    @property
    def rank(self):
        return len(self.shape)


class Invalid(Exception):
    """No sizes suit the graph."""


def plain(size):
    return size.constant is not None or size.name is not None


class Graph:
    """Names start with `prefix`, so that many graphs fit in one model."""

    def __init__(self, random, prefix=""):
        self.random = random
        self.numbers = np.random.default_rng(random.randrange(2**32))
        self.prefix = prefix
        self.slip = self.choice(0, 0.01, 0.05)
        """The chance of each of the many ways in which a motif may just miss its pattern."""
        static = self.choice(0, 0, 0, 0.5, 1)
        self.symbols = [
            dims.dim(self.choice(*sizes)) if self.chance(static) else dims.symbol(prefix + name)
            for name, sizes in {"n": (1, 2), "h": _SIZES, "w": _SIZES, "s": _SIZES}.items()
        ]
        """A batch, a height, a width and a length. In some graphs they are numbers."""
        self.nodes, self.initializers, self.inputs, self.outputs = [], [], [], []
        self.values = []
        self.hidden, self.depth = [], 0
        """The values inside subgraphs that are finished, and how many are open."""
        self.repeats, self.scanned = dims.ONE, []
        """How often the open scans run their innermost body, and that count for every scan."""
        self.positive = []
        """Sizes that must be at least 1 for the graph to be valid."""
        self.stretched = {}
        """Symbols that are either 1 or another size."""
        self._constants = {}
        self._counter = itertools.count()

    def name(self):
        return f"{self.prefix}v{next(self._counter)}"

    def chance(self, probability):
        return self.random.random() > 1 - probability

    def choice(self, *options):
        return self.random.choice(options)

    def slips(self):
        return self.chance(self.slip)

    def need_positive(self, *sizes):
        if any(size.bounds()[1] < 1 for size in sizes):
            raise Invalid
        self.positive += sizes

    def size(self):
        if self.chance(0.01):
            return 0
        return self.choice(*self.symbols, *self.symbols[1:], 1, 2, 3, 4, 6, 8, 17, 32, 45)

    def input(self, shape):
        """An input can only declare numbers and symbols, so `shape` must be `plain`."""
        self.inputs.append(x := Tensor(self.name(), dims.shape_of(shape), F32, True))
        self.values.append(x)
        return x

    def constant(self, value, dtype=F32):
        """Equal constants are one, so that rewrites meet shared operands."""
        array = np.asarray(value, dtype)
        key = array.dtype, array.shape, array.tobytes()
        if key not in self._constants:
            exact = bool((abs(array) < 1000).all() and (array * 16.0 % 1 == 0).all())
            self._constants[key] = Tensor(
                self.name(), dims.shape_of(array.shape), array.dtype, exact
            )
            self.initializers.append(numpy_helper.from_array(array, self._constants[key].name))
        return self._constants[key]

    def ints(self, values):
        return self.constant(values, np.int64)

    def number(self, value):
        """A constant of a formula, which now and then is a little off."""
        return self.constant(value * 1.02 + 0.01 if self.slips() else value)

    def weights(self, shape, fan_in=1):
        shape = dims.shape_of(shape)
        if self.chance(0.1) or any(size.constant is None for size in shape):
            return self.apply("Mul", self.input(shape), self.constant(fan_in**-0.5), exact=False)
        alike = [c for c in self._constants.values() if c.shape == shape and not c.exact]
        if alike and len(shape) > 1 and fan_in > 1 and self.chance(0.4):
            return self.choice(*alike)
        return self.constant(self.numbers.normal(size=tuple(map(int, shape))) / math.sqrt(fan_in))

    def node(self, kind, operands, shape, dtype=None, exact=False, **attributes):
        dtype = np.dtype(dtype or operands[0].dtype)
        result = Tensor(self.name(), dims.shape_of(shape), dtype, exact or dtype.kind != "f")
        names = [operand.name if operand else "" for operand in operands]
        self.nodes.append(helper.make_node(kind, names, [result.name], result.name, **attributes))
        if dtype == F32:
            self.values.append(result)
        if self.chance(self.slip / 2):
            self.outputs.append(result)
        return result

    def move(self, kind, operands, shape, **attributes):
        return self.node(kind, operands, shape, exact=operands[0].exact, **attributes)

    def apply(self, kind, *operands, dtype=None, exact=False, **attributes):
        """An elementwise op."""
        if kind in _COMMUTATIVE and self.chance(0.5):
            operands = operands[::-1]
        columns = itertools.zip_longest(*(x.shape[::-1] for x in operands), fillvalue=dims.ONE)
        shape = [max(sizes, key=lambda n: (n != 1, n not in self.stretched)) for sizes in columns]
        return self.node(kind, operands, shape[::-1], dtype, exact, **attributes)

    def cast(self, x, dtype):
        to = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return self.apply("Cast", x, dtype=dtype, exact=x.exact, to=to)

    def transpose(self, x, perm):
        return self.move("Transpose", [x], [x.shape[axis] for axis in perm], perm=list(perm))

    def size_of(self, x, axis):
        """One size, as a vector of one element."""
        if self.chance(0.5):
            return self.node("Shape", [x], [1], np.int64, start=axis, end=axis + 1)
        whole = self.node("Shape", [x], [x.rank], np.int64)
        return self.node("Gather", [whole, self.ints([axis - x.rank])], [1])

    def reshape(self, x, *sizes):
        """Each size is a number, or a list of (tensor, axis) whose sizes are multiplied."""
        parts, shape = [], []
        for size in sizes:
            if not isinstance(size, list):
                parts.append(self.ints([int(size)]))
                shape.append(size)
                continue
            factors = [self.size_of(*place) for place in size]
            while len(factors) > 1:
                factors.append(self.apply("Mul", factors.pop(), factors.pop()))
            parts.append(factors[0])
            shape.append(dims.product(value.shape[axis] for value, axis in size))
        target = self.node("Concat", parts, [len(parts)], axis=0)
        return self.move("Reshape", [x, target], shape, allowzero=1)

    def pick(self, suits=lambda x: True, otherwise=None):
        """A float value, most often the newest. If none suits, a new input."""
        nominal = {symbol.name: 5 for symbol in [*self.symbols, *self.stretched]}
        candidates = [
            x
            for x in self.values
            if suits(x)
            and x.rank <= 5
            and not self.stretched.keys() & x.shape
            and dims.product(x.shape).evaluate(nominal) < _MOST_ELEMENTS // 8
        ]
        if not candidates:
            shape = otherwise or [self.size() for _ in range(self.random.randint(2, 4))]
            return self.input(shape)
        return candidates[-1] if self.chance(0.7) else self.choice(*candidates)

    def draw_sizes(self, zeros, most_steps):
        """Values of the symbols at which the graph is valid and small."""
        for _ in range(50):
            options = (0, 0, 1, 2, 3) if zeros else _SIZES
            sizes = {symbol.name: self.choice(*options) for symbol in self.symbols if symbol.name}
            for symbol, full in self.stretched.items():
                sizes[symbol.name] = self.choice(1, full.evaluate(sizes))
            counts = (dims.product(x.shape).evaluate(sizes) for x in self.values + self.hidden)
            steps = max((count.evaluate(sizes) for count in self.scanned), default=0)
            is_small = max(counts, default=0) < _MOST_ELEMENTS and steps < most_steps
            if is_small and all(size.evaluate(sizes) >= 1 for size in self.positive):
                return sizes
        if zeros:
            return self.draw_sizes(False, most_steps)
        raise Invalid

    def draw_feeds(self, sizes, run):
        feeds = {}
        for x in self.inputs:
            shape = tuple(size.evaluate(sizes) for size in x.shape)
            array = np.asarray(self.numbers.integers(-32, 33, shape) / 16, F32)
            is_changed = (
                run not in ("ordinary", "short", "empty") and array.size and self.chance(0.7)
            )
            feeds[x.name] = np.asarray(self._hardened(array, run), F32) if is_changed else array
        return feeds

    def _hardened(self, array, run):
        some_axes = [self.choice(1, size) for size in array.shape]
        if run == "wide":
            decades = self.choice(1, 3, 8, 15)
            return array * 10 ** self.numbers.uniform(-decades, decades, some_axes)
        if run == "shifted":
            means = self.choice(100, -12345.678, 1e6, 1.7e9) * (
                self.numbers.random(some_axes) < 0.7
            )
            return array * self.choice(0, 1, 1, 300) + means
        marks = (np.nan, np.inf, -np.inf) if run == "special" else _OUTLIERS
        array = np.array(array * self.choice(0, 1, 1, 1))
        place = [
            self.random.randrange(size) if self.chance(0.8) else slice(None) for size in array.shape
        ]
        array[tuple(place)] = self.choice(*marks)
        return array


def model_of(graphs):
    """One model that holds the graphs side by side."""

    def port(x, shape=None):
        return helper.make_tensor_value_info(
            x.name, helper.np_dtype_to_tensor_dtype(x.dtype), shape
        )

    def declared(x):
        return port(x, [str(size) if size.constant is None else int(size) for size in x.shape])

    graph = helper.make_graph(
        [node for g in graphs for node in g.nodes],
        "fuzz",
        [declared(x) for g in graphs for x in g.inputs],
        [port(x) for g in graphs for x in g.outputs],
        [tensor for g in graphs for tensor in g.initializers],
    )
    return helper.make_model(
        graph,
        opset_imports=[helper.make_opsetid("", 20), helper.make_opsetid("com.microsoft", 1)],
        ir_version=9,
    )
