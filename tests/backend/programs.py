"""Programs in the loop dialect that between them use all of it, with inputs for each."""

from itertools import count, product

import numpy as np
import onnx

from tenfold.dialects.loop.verifier import verify_loops
from tenfold.dialects.text import parse_module
from tenfold.ir import dtypes
from tenfold.ir.primitives import PRIMITIVES
from tenfold.targets import get_target

N = 64
"""How many values each op is tried on."""
INEXACT = {"pow", "fma", "sigmoid", "exp", "exp2", "expm1", "log", "log1p", "erf"} | {
    f"{a}{name}{h}" for a in ("", "a") for name in ("sin", "cos", "tan") for h in ("", "h")
}


def parsed(text):
    module = parse_module(text)
    verify_loops(module)
    return module


def edge_values(dtype, seed):
    rng = np.random.default_rng(seed)
    if dtype == dtypes.BOOL:
        return rng.random(N) < 0.5
    if dtypes.is_float(dtype):
        values = [0.0, -0.0, np.nan, np.inf, -np.inf, 0.5, -0.5, 1.5, 2.5, -1, 1, 127.5, -128.7]
        values += [255.9, 256, 32768, -32769, 65504, 65519.9, 65520, 2**31, -(2**31), 2**32, 2**63]
        values += [-(2**63), 2**64, 1e30, 6e-8, 2.9e-8, 6.1e-5, 1 + 2**-11, 1 + 2**-11 + 2**-40]
        values += [1 + 2**-8, 1 + 3 * 2**-8, *rng.normal(0, 3, N)]
        with np.errstate(over="ignore"):
            return rng.permutation(np.array(values[:N], np.float64)).astype(dtype)
    low, high = dtypes.limits(dtype)
    values = [low, high, 0, 1, 2, 7, 8, 15, 16, 31, 32, 63, 64, high // 2 + 1]
    values += [-1, -2, -7] * (low < 0) + rng.integers(low, high, N, dtype).tolist()
    shuffled = rng.permutation(np.array(values[: N - 2], dtype))
    # The lowest integer meets -1 and 0.
    return np.append(shuffled, np.array([[low, low], [-1, 0], [1, 1]][seed]).astype(dtype))


class Table:
    """A program with one input and one output of each type. Each case fills a row of an output."""

    def __init__(self, target):
        self.target = get_target(target)
        self.rows = {name: [] for name in dtypes.BY_NAME}
        self.kernels, self.calls, self.numbers = [], [], count()
        self.feeds = {
            f"x_{name}": np.stack([edge_values(dtype, seed) for seed in range(3)])
            for name, dtype in dtypes.BY_NAME.items()
        }

    def add(self, label, source, result, lanes, body):
        """`body` makes %r from %a, %b, %c and the mask %m, or else stores to %y itself."""
        v, row = f"{lanes}x" * (lanes > 1), len(self.rows[result])
        body = body.replace("$S", v + source).replace("$R", v + result).replace("$T", result)
        loads = [f"%{x} = loop.load %x[i + {k * N}] : {v}{source}" for k, x in enumerate("abc")]
        loads.append(f"%m = loop.load %bits[i] : {v}i1")
        used = [load for load in loads if any(load[:2] + end in body for end in " ,")]
        store = "" if "%y" in body else "loop.store %r, %y[i]"
        name = f"{label} {source} {result} {lanes} {next(self.numbers)}"
        self.rows[result].append((label, name))
        self.kernels.append(f"""
            loop.kernel "{name}" [n] (%x: !loop.buffer<{source}>, %bits: !loop.buffer<i1>,
                                      %y: !loop.buffer<{result}>) {{
              loop.for i = 0 to {N} step {lanes} {{ {" ".join(used)} {body} {store} }}
            }}""")
        self.calls.append(f"""
            %row{len(self.calls)} = loop.view %y_{result}[{row * N}] : {result}
            loop.call "{name}"(%x_{source}, %x_i1, %row{len(self.calls)}) [n]""")

    def module(self):
        names = list(dtypes.BY_NAME)
        return parsed(f"""{"".join(self.kernels)}
            loop.entry [{", ".join(f'"x_{t}" : !nn.tensor<[n, {N}], {t}>' for t in names)}]
                -> [{", ".join(f'"y_{t}" : !nn.tensor<[{len(self.rows[t])}, {N}], {t}>' for t in names)}]
                target "{self.target.name}"
                ({", ".join(f"%x_{t}: !loop.buffer<{t}>" for t in names)}) {{
              {" ".join(f"%y_{t} = loop.output {i} : {t}" for i, t in enumerate(names))}
              {"".join(self.calls)}
            }}""")

    def assert_same(self, actual, expected):
        wrong = []
        for rows, got, wanted in zip(self.rows.values(), actual, expected, strict=True):
            for (label, name), a, b in zip(rows, got, wanted, strict=True):
                if dtypes.is_float(a.dtype):
                    tolerance = 8 * np.finfo(a.dtype).eps if label in INEXACT else 0
                    with np.errstate(invalid="ignore"):
                        a, b = a.astype(np.float64), b.astype(np.float64)
                    # An unfused product rounds at its own size, which may exceed that of the sum.
                    near = np.isclose(a, b, tolerance, 16 * tolerance * (label == "fma"))
                    same = (near & (np.signbit(a) == np.signbit(b))) | (np.isnan(a) & np.isnan(b))
                else:
                    same = a == b
                if not same.all():
                    wrong.append(f"{name}: {a[~same][:3]}, not {b[~same][:3]}")
        assert not wrong, "\n".join(wrong)


def every_op(target, widths, types=tuple(dtypes.BY_NAME)):
    table = Table(target)
    for lanes, name in product(widths, types):
        _arithmetic(table, name, lanes)
        _movement(table, name, lanes)
    return table


def every_instruction(target):
    """Uses each entry of the target's table, and the portable casts that are built on them."""
    table = Table(target)
    for key in table.target.instructions:
        op, *types = key.split()
        vectors = [vector.replace("u", "ui").split("x") for vector in types]
        (source, lanes), result = (vectors[0][0], int(vectors[0][1])), vectors[-1][0]
        if op in PRIMITIVES:
            operands = ", ".join(["%a", "%b", "%c"][: PRIMITIVES[op].arity])
            table.add(op, source, result, lanes, f"%r = loop.{op} {operands} : $R")
        elif op.endswith("dot"):
            table.add(op, source, source, lanes, _dot(op, vectors[1], vectors[-1]))
        else:
            source = result if op == "select" else source
            body = _FORMS[op].format(lanes=lanes, twice=2 * lanes, picks=[*range(2 * lanes)])
            table.add(op, source, result, lanes, body)
    for result in "i8", "ui8", "i16", "ui16", "i32":
        table.add("cast", "f32", result, table.target.lanes, "%r = loop.cast %a : $R")
    return table


_FORMS = {
    "cast": "%r = loop.cast %a : $R",
    "select": "%r = loop.select %m, %a, %b : $R",
    "partial_load": "%r = loop.load %x[i + 155] count 34 + n - i : $R",
    "partial_store": "loop.store %a, %y[i] loop.store %b, %y[i] count 34 + n - i",
    "join": "%r = loop.shuffle %a, %b {picks} : {twice}x$T loop.store %r, %y[i] count 64 - i",
}


def _dot(op, *factors):
    loads = (
        f"%{x}s = loop.view %x[i + {k * N}] : {name} %{x} = loop.load %{x}s[0] : {lanes}x{name}"
        for k, (x, (name, lanes)) in enumerate(zip("pq", factors, strict=True), 1)
    )
    return f"{' '.join(loads)} %r = loop.dot %a, %p, %q {'saturate true' * (op != 'dot')} : $R"


def _arithmetic(table, name, lanes):
    dtype = dtypes.BY_NAME[name]
    for kind, primitive in PRIMITIVES.items():
        if primitive.accepts(dtype):
            operands = ", ".join(["%a", "%b", "%c"][: primitive.arity])
            result = "i1" if primitive.compares else name
            table.add(kind, name, result, lanes, f"%r = loop.{kind} {operands} : $R")
    for kind in ("div", "rem", "shl", "shr") * dtypes.is_integer(dtype):
        body = f"%k = loop.constant {name}[5] : $S %r = loop.{kind} %a, %k : $R"
        table.add(f"{kind} 5", name, name, lanes, body)
    for other, result in dtypes.BY_NAME.items():
        table.add("cast", name, other, lanes, "%r = loop.cast %a : $R")
        if result.itemsize == dtype.itemsize and other not in (name, "i1"):
            table.add("bitcast", name, other, lanes, "%r = loop.bitcast %a : $R")
    table.add("select", name, name, lanes, "%r = loop.select %m, %a, %b : $R")


def _movement(table, name, lanes):
    dtype = dtypes.BY_NAME[name]

    def add(label, body):
        table.add(label, name, name, lanes, body)

    values = edge_values(dtype, 1)[-lanes:].astype(dtypes.computed_in(dtype))
    texts = [str(value).lower() for value in values]
    add("constant", f"%r = loop.constant {name}[{texts[0]}] : $R")
    add("count", f"%r = loop.load %x[i + {2 * N + 27}] count 34 + n - i : $R")
    add("store", "loop.store %a, %y[i] loop.store %b, %y[i] count 34 + n - i")
    if lanes == 1:
        return
    add("store", f"loop.store %a, %y[i] loop.store %b, %y[i] count (i floordiv {lanes}) * n")
    add("count", f"%r = loop.load %x[i] count {lanes - 1} : $R")
    add("constants", f"%r = loop.constant {lanes}x{name}[{', '.join(texts)}] : $R")
    add("splat", f"%s = loop.load %x[i] : {name} %r = loop.splat %s : $R")
    add("shuffle", f"%r = loop.shuffle %a, %b {[3 * k % (2 * lanes) for k in range(lanes)]} : $R")
    for stride in "n - 1", "n - 2", "0", "-1":
        add("stride", f"%r = loop.load %x[i + {N}] stride {stride} : $R")
    add("stride", "%r = loop.load %x[i] stride 2 count n : $R")
    add("scatter", f"loop.store %a, %y[i + {lanes - 1}] stride -1")
    add("scatter", "loop.store %a, %y[i] loop.store %b, %y[i] stride n - 2 count n - 1")
    for kind in "add", "mul", "larger", "smaller", "maximum", "minimum":
        if PRIMITIVES[kind].accepts(dtype):
            add("fold", f"%s = loop.fold {kind} %a : {name} %r = loop.splat %s : $R")


def matmul(target):
    """y = x @ w through a shared register tile, in parallel, with a copy in the workspace."""
    target = get_target(target)
    lanes = target.lanes
    v, width = f"{lanes}x" * (lanes > 1) + "f32", 2 * lanes
    return parsed(f"""
    loop.kernel "tile" [k, n] (%a: !loop.buffer<f32>, %b: !loop.buffer<f32>, %c: !loop.buffer<f32>) {{
      %sums = loop.local 12 : {v}
      %zero = loop.constant f32[0.0] : {v}
      loop.for r = 0 to 12 unroll true {{ loop.store %zero, %sums[r] }}
      loop.for p = 0 to k {{
        loop.prefetch %b[p * n + 1000000]
        loop.for r = 0 to 6 unroll true {{
          %x = loop.load %a[r * k + p] stride 0 : {v}
          loop.for s = 0 to 2 unroll true {{
            %w = loop.load %b[p * n + {lanes} * s] : {v}
            %old = loop.load %sums[2 * r + s] : {v}
            %new = loop.fma %x, %w, %old : {v}
            loop.store %new, %sums[2 * r + s]
          }}
        }}
      }}
      loop.for r = 0 to 12 unroll true {{
        loop.let at = r floordiv 2 * n + r mod 2 * {lanes}
        %sum = loop.load %sums[r] : {v}
        loop.store %sum, %c[at]
      }}
    }}
    loop.kernel "matmul" [m, k, n] comment "x @ w */ ??/"
        (%x: !loop.buffer<f32>, %w: !loop.buffer<f32>, %y: !loop.buffer<f32>, %t: !loop.buffer<f32>) {{
      loop.let panels = n floordiv {width}
      loop.parallel task to m floordiv 6 * panels worker me {{
        %a = loop.view %t[6 * k * me] : f32
        loop.for i = 0 to 6 * k step {lanes} {{
          %v = loop.load %x[task floordiv panels * 6 * k + i] count 6 * k - i : {v}
          loop.store %v, %a[i] count 6 * k - i
        }}
        %b = loop.view %w[task mod panels * {width}] : f32
        %c = loop.view %y[task floordiv panels * 6 * n + task mod panels * {width}] : f32
        loop.call "tile"(%a, %b, %c) [k, n]
      }}
    }}
    loop.entry ["x" : !nn.tensor<[m, k], f32>, "w" : !nn.tensor<[k, 64], f32>]
        -> ["y" : !nn.tensor<[m, 64], f32>] target "{target.name}"
        (%x: !loop.buffer<f32>, %w: !loop.buffer<f32>) {{
      loop.guard m mod 6 == 0, "rows come in sixes" loc("product")
      %bytes = loop.workspace 24 * k * tf_threads : ui8
      %t = loop.view %bytes[0] : f32
      %y = loop.output 0 : f32
      loop.call "matmul"(%x, %w, %y, %t) [m, k, 64] flops 128 * m * k nodes ["product"]
    }}""")


def matmul_feeds(m=24, k=7):
    rng = np.random.default_rng(0)
    return {
        name: rng.integers(-9, 9, shape).astype(np.float32)
        for name, shape in (("x", (m, k)), ("w", (k, 64)))
    }


def repeat(target):
    """Repeats a weight's element: as often as the inputs sum to, which must be positive."""
    return parsed(f"""
    loop.kernel "sum" [n] (%x: !loop.buffer<i64>, %total: !loop.buffer<i64>) {{
      %zero = loop.constant i64[0] : i64
      loop.store %zero, %total[0]
      loop.for i = 0 to n {{
        %a = loop.load %x[i] : i64
        %fine = loop.le %zero, %a : i1
        loop.check %fine, "a count is negative"
        %b = loop.load %total[0] : i64
        %c = loop.add %a, %b : i64
        loop.store %c, %total[0]
      }}
    }}
    loop.kernel "copy" [n] (%x: !loop.buffer<f32>, %y: !loop.buffer<f32>) {{
      loop.for i = 0 to n {{ %v = loop.load %x[i] : f32 loop.store %v, %y[i] }}
    }}
    loop.entry ["counts" : !nn.tensor<[n], i64>] -> ["y" : !nn.tensor<[total], f32>]
        target "{get_target(target).name}" (%x: !loop.buffer<i64>) {{
      %first = loop.workspace 1 : i64
      loop.call "sum"(%x, %first) [n] nodes ["adder"]
      %value = loop.load %first[0] : i64
      loop.bind total = %value
      %second = loop.workspace total : f32
      %weight = loop.weight 3xf32[10.0, 20.0, 30.0] : f32
      loop.for i = 0 to total {{
        %to = loop.view %second[i] : f32
        loop.if [i mod 2 == 0] {{ loop.call "copy"(%weight, %to) [1] }} else {{
          %from = loop.view %weight[2] : f32
          loop.call "copy"(%from, %to) [1]
        }}
      }}
      %y = loop.output 0 : f32
      loop.call "copy"(%second, %y) [total]
    }}""")


def network():
    """A little of each kind of layer, with sizes that fill no vector."""
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["" : 18]>
        network (float[n, 19, h, 10] x) => (float[n, s, 35] y)
            <int64[1] width = {3}> {
          a = Conv<pads = [1, 1, 1, 1]>(x, dense)
          b = Sigmoid(a)
          c = Conv<group = 35, strides = [2, 2], pads = [1, 1, 1, 1]>(b, depthwise)
          d = ReduceMax<keepdims = 0>(c, width)
          e = Transpose<perm = [0, 2, 1]>(d)
          f = MatMul(e, matrix)
          g = LayerNormalization(f, scale)
          y = Softmax(g)
        }""")
    rng = np.random.default_rng(0)
    shapes = {"dense": (35, 19, 3, 3), "depthwise": (35, 1, 3, 3), "matrix": (35, 35), "scale": 35}
    for name, shape in shapes.items():
        weight = rng.standard_normal(shape, np.float32) / 4
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
    return model
