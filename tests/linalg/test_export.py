"""The export computes what Tenfold does, on small models."""

import numpy as np
import pytest

import tenfold
from tenfold.dialects import nn, text
from tenfold.frontend.sources import load_module
from tenfold.interpreters import reference
from tenfold.ir import scalar
from tenfold.shapes import dims
from tenfold.shapes.facts import at_least
from tenfold.support import registry
from tenfold.testing.checks import module_of
from tests.fuzz.graph import model_of
from tests.fuzz.trial import Trial
from tests.linalg.upstream import check_export, check_mlir_accepts, export, with_iree, with_mlir
from tests.test_cases import NAMES, imported

N, ONE = dims.symbol("n"), dims.ONE
BEFORE = ["", "optimize", "optimize,decompose,fuse-kernels"]
BEYOND_IREE = {"chunk_dynamic_axis"}
"""IREE 3.14 fails on its chain of scalar loops, so only MLIR's verifier judges it."""


def check_or_refusal(module, inputs, before):
    if any(isinstance(op, nn.Read) or getattr(op, "conditional", False) for op in module.walk()):
        with pytest.raises(
            tenfold.UnsupportedError, match=r"nn\.(scan|read|write) cannot be exported"
        ):
            export(module)
    else:
        check_export(with_iree, module, inputs, before)


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_cases(name):
    module, inputs = imported(name)
    if name in BEYOND_IREE:
        check_mlir_accepts(source=export(module))
    else:
        check_or_refusal(module, inputs, BEFORE[NAMES.index(name) % 3])


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(18, 30))
def test_random_graphs(seed):
    trial = Trial.of_seed(seed)
    module = load_module(model_of([trial.graph]))
    check_or_refusal(module, trial.inputs, BEFORE[seed % 3])


OPS = {
    "cumulate": (lambda x: nn.Cumulate(x, "sum", 1, reverse=True), "[b, n, 3], f32"),
    "top_k": (lambda x: nn.TopK(x, 1, dims.dim(3)), "[2, 9], f32"),
    "nonzero": (lambda x: nn.NonZero(x, N), "[n], i1"),
    "scatter": (
        lambda *operands: nn.ScatterElements(*operands, axis=1, combine="add"),
        *("[b, 5], f32", "[b, n], i64", "[b, n], f32"),
    ),
    "gather": (lambda x, i: nn.Gather(x, i, 1), "[b, 5, 2], ui8", "[n], i32"),
    "crop_and_pad": (
        lambda x, v: nn.Pad(x, (-ONE, N), (2 * ONE, 3 - N), value=v),
        "[b, n], f16",
        "[], f16",
    ),
    "pad_to_a_fixed_size": (lambda x: nn.Pad(x, (dims.ZERO,), (9 - N,)), "[n], i8"),
    "reflect": (lambda x: nn.Pad(x, (2 * ONE,), (N,), "reflect"), "[n], f32"),
    "unsigned_scalars": (nn.Less, "[], ui8", "[n], ui8"),
    "concat_with_empty_parts": (lambda x, y: nn.Concat((x, y, x), 0), "[a, n], f32", "[b, n], f32"),
    "reshape": (lambda x: nn.Reshape(x, (ONE, N, 2 * ONE, dims.symbol("b"))), "[b, n, 2, 1], f32"),
    "grouped_conv": (
        lambda x, w: nn.Conv(x, w, nn.Window((3,), (2,), (2,), (ONE, ONE)), groups=2),
        *("[b, 6, n], f32", "[4, 3, 3], f32"),
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", OPS)
def test_ops(name):
    check_export(with_iree, module_of(*OPS[name]))


@pytest.mark.slow
def test_loops_within_branches_within_loops():
    check_export(with_mlir, module_of(lambda x: nn.TopK(x, 1, dims.symbol("b")), "[b, n], f32"))


CONTROL = """
func.func @main(%x: !nn.tensor<[n], f32>, %c: !nn.tensor<[], i1>) -> !nn.tensor<[3, n], f32> {
  %last, %all = nn.scan %x {count = 3} : !nn.tensor<[n], f32>, !nn.tensor<[3, n], f32>
      body(%i: !nn.tensor<[], i64>, %s: !nn.tensor<[n], f32>) {
    %f = nn.cast %i {to = f32}
    %next = nn.if %c : !nn.tensor<[n], f32> then() {
      %sum = nn.add %s, %f
      nn.yield %sum
    } otherwise() {
      %product = nn.mul %s, %x
      nn.yield %product
    }
    nn.yield %next, %s
  }
  func.return %all : !nn.tensor<[3, n], f32>
}
"""


@pytest.mark.slow
def test_branches_and_loops():
    check_export(with_iree, text.parse_module(CONTROL))


@pytest.mark.slow
def test_a_size_from_data_and_a_seed():
    module = text.parse_module("""
    func.func @main(%size: !nn.tensor<[], i32>) -> !nn.tensor<[m], ui64> {
      nn.bind %size, m
      %seed = nn.seed
      %y = nn.expand %seed {shape = [m]}
      func.return %y : !nn.tensor<[m], ui64>
    }""")
    run, size, seed = with_iree(module), np.array(3, np.int32), np.array(2**63 + 5, np.uint64)
    np.testing.assert_equal(run([size, seed]), reference.run(module, [size], seed=int(seed)))
    with pytest.raises(Exception, match="a size that depends on data is out of range"):
        run([-size, seed])


@pytest.mark.slow
def test_what_tenfold_refuses_at_run_time_fails_in_iree():
    run = with_iree(text.parse_module("""
    func.func @main(%x: !nn.tensor<[n], i32>, %d: !nn.tensor<[n], i32>, %i: !nn.tensor<[k], i64>)
        -> !nn.tensor<[k], i32> {
      nn.guard n <= 4 {reason = "too long"}
      %q = nn.div %x, %d
      %y = nn.gather %q, %i {axis = 0}
      func.return %y : !nn.tensor<[k], i32>
    }"""))  # fmt: skip

    def gather(x, d, i):
        return run([np.array(x, np.int32), np.array(d, np.int32), np.array(i, np.int64)])[0]

    assert gather([6, 8], [3, 2], [-1, 0]).tolist() == [4, 2]
    for inputs, message in [
        (([6, 8], [3], [0]), r"input 'd' must have the shape \[n\]"),
        (([1] * 5, [1] * 5, [0]), "too long; the model needs n <= 4"),
        (([6, 8], [3, 0], [0]), "integer division by zero"),
        (([6, 8], [3, 2], [0, 2]), "an index is out of range"),
        (([6, 8], [3, 2], [-3]), "an index is out of range"),
    ]:
        with pytest.raises(Exception, match=message):
            gather(*inputs)


@pytest.fixture
def plugin():
    with registry.collecting():

        class Smear(nn.Op):
            """A running mean less the row's peak, and beyond the first row also the row above."""

            name = "example.smear"
            input: nn.Value

            def infer_types(self, facts):
                return self.input.type

            def evaluate(self, run):
                x = run[self.input]
                mean = x.cumsum(1) / np.arange(1, x.shape[1] + 1)
                above = np.pad(x.sum(1, keepdims=True), [(1, 0), (0, 0)])[:-1]
                return mean - x.max(1, keepdims=True, initial=-np.inf) + above

            def element(self, b, index):
                (i, j), width = index, self.input.type.shape[1]

                def row(kind, i, count):
                    return b.reduce(kind, [count], lambda r: b.load(self.input, [i, *r]))

                mean = row("sum", i, j + 1) / scalar.size(j + 1, self.input.type.dtype)
                above = b.choose([at_least(i, 1)], lambda: row("sum", i - 1, width), lambda: 0)
                return mean - row("max", i, width) + above

        class Gated(nn.Op):
            name = "example.gated"
            input: nn.Value

            def infer_types(self, facts):
                return self.input.type

            def decompose(self, b):
                return b(nn.Mul(b(Smear(self.input)), b(nn.Sigmoid(self.input))))

        class Opaque(nn.Op):
            name = "example.opaque"
            input: nn.Value

            def infer_types(self, facts):
                return self.input.type

            def evaluate(self, run):
                return np.sort(run[self.input])

        yield Smear, Gated, Opaque


@pytest.mark.slow
@pytest.mark.parametrize("number", [0, 1], ids=["element", "decompose"])
def test_an_op_of_a_plugin(plugin, number):
    check_export(with_iree, module_of(plugin[number], "[m, n], f32"))


def test_an_op_without_code_is_refused_by_name(plugin):
    source = text.print_module(module_of(plugin[2], "[n], f32"))
    with pytest.raises(tenfold.UnsupportedError, match=r"f.mlir:3:5: example.opaque cannot be"):
        export(text.parse_module(source, "f.mlir"))
