"""What ONNX's node tests leave out: symbolic sizes, sizes 0 and 1, and old opsets' spellings."""

from itertools import product

import numpy as np
import pytest

import tenfold
from tests.frontend.models import check_against_onnxruntime, model, run

IMAGES = [{"h": 5, "w": 6}, {"h": 8, "w": 3}]
LENGTHS = [{"n": n} for n in (0, 1, 2, 7)]
END = 2**63 - 1


def each(inputs, constants, nodes):
    """A graph that returns the result of every node."""
    names = [f"y{i}" for i in range(len(nodes))]
    body = "\n".join(f"{name} = {node}" for name, node in zip(names, nodes, strict=True))
    return (
        f"({inputs}) => ({', '.join(names)}) {f'<{constants}>' if constants else ''} {{ {body} }}"
    )


def resizes(*variants):
    coordinates = "half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"
    return [
        f'Resize <{variant}, coordinate_transformation_mode = "{kind}"> (x, "", {target})'
        for variant, kind in product(variants, coordinates)
        for target in ("twice", '"", sizes')
    ]


RESIZE_TARGETS = "float[4] twice = {1, 1, 2, 2}, int64[4] sizes = {1, 2, 7, 4}"
BOUNDS = {"a": -END, "b": -3, "c": -1, "d": 0, "e": 2, "f": 2**31 - 2}
STEPS = {"one": 1, "two": 2, "back": -2}

CASES = {
    "slices": (
        13,
        each(
            "float[n] x",
            ", ".join(f"int64[1] {k} = {{{v}}}" for k, v in (BOUNDS | STEPS).items()),
            [f"Slice (x, {i}, {j}, d, {k})" for i, j, k in product(BOUNDS, BOUNDS, STEPS)],
        ),
        LENGTHS,
    ),
    "slices_from_data": (
        13,
        each(
            "float[n] x, int64[1] i, int64[1] j",
            "int64[1] axis = {0}, int64[1] on = {2}, int64[1] back = {-1}",
            ["Slice (x, i, j, axis, on)", "Slice (x, i, j, axis, back)"],
        ),
        [{"n": n, "i": [i], "j": [j]} for n, i, j in product((0, 5), *[(-END, -2, 0, 3, 9)] * 2)],
    ),
    "shapes_from_data": (
        19,
        each(
            "float[n, 6] x, int64[2] shape, int64[4] pads, int64 limit",
            "int64 one = {1}, int64 step = {-2}",
            ["Reshape (x, shape)", "Pad (x, pads)", "Range (one, limit, step)"],
        ),
        [
            {"n": 2, "shape": [0, -1], "pads": [1, -2, 0, 3], "limit": -4},
            {"n": 4, "shape": [-1, 8], "pads": [-1, 0, -1, 0], "limit": 3},
        ],
    ),
    "shape_arithmetic": (
        18,
        """(float[n] x) => (quotient, rest, signed, range, less, narrow)
        <int64 three = {3}, int64 minus = {-2}, int64 zero = {0}> {
            size = Size (x)
            shifted = Sub (size, three)
            quotient = Div (shifted, minus)
            rest = Mod (shifted, three)
            signed = Mod <fmod = 1> (shifted, three)
            range = Range (shifted, zero, minus)
            less = Less (shifted, zero)
            narrow = Cast <to = 2> (shifted)
        }""",
        LENGTHS,
    ),
    "opset_7": (
        7,
        each(
            "float[1, 2, h, w] x",
            "",
            [
                "Slice <starts = [1, -3], ends = [1000, -1], axes = [2, 3]> (x)",
                "Pad <pads = [0, 0, 1, 0, 0, 0, 2, 1], value = 1.5> (x)",
                'Pad <pads = [0, 0, 1, 2, 0, 0, 2, 1], mode = "reflect"> (x)',
                "Clip <min = -0.5> (x)",
                "Softmax (x)",
                "LogSoftmax <axis = 2> (x)",
                "Hardmax <axis = 2> (x)",
                "Squeeze <axes = [0]> (x)",
                "Unsqueeze <axes = [4, 0]> (x)",
                "ReduceSum <axes = [1, 3], keepdims = 0> (x)",
                "ReduceLogSumExp <axes = [2]> (x)",
                "Upsample <scales = [1.0, 1.0, 2.0, 1.5]> (x)",
                'Upsample <scales = [1.0, 1.0, 2.0, 3.0], mode = "linear"> (x)',
                "Dropout <ratio = 0.3> (x)",
                "LRN <size = 3, alpha = 0.5> (x)",
                "Flatten <axis = 0> (x)",
            ],
        ),
        IMAGES,
    ),
    "opset_10": (
        10,
        each(
            "float[1, 2, h, w] x",
            "float[4] mixed = {1, 1, 0.7, 2.5}",
            ["Resize (x, mixed)", 'Resize <mode = "linear"> (x, mixed)'],
        ),
        [*IMAGES, {"h": 10, "w": 10}],
    ),
    "nearest": (
        19,
        each(
            "float[1, 2, h, w] x",
            RESIZE_TARGETS,
            resizes('nearest_mode = "floor"', 'mode = "nearest"'),
        ),
        IMAGES,
    ),
    "interpolation": (
        19,
        each("float[1, 2, h, w] x", RESIZE_TARGETS, resizes('mode = "linear"', 'mode = "cubic"')),
        IMAGES,
    ),
    "transposed_convs": (
        20,
        each(
            "float[1, 4, h, w] x, float[4, 3, 3, 2] k, float[6] bias",
            "",
            [
                "ConvTranspose <strides = [2, 3], pads = [1, 0, 2, 1]> (x, k)",
                "ConvTranspose <strides = [2, 2], dilations = [2, 1], group = 2> (x, k, bias)",
                "ConvTranspose <strides = [3, 2], output_padding = [2, 1], pads = [0, 1, 1, 1]> (x, k)",
                'ConvTranspose <strides = [2, 2], auto_pad = "SAME_UPPER"> (x, k)',
                'ConvTranspose <strides = [2, 1], auto_pad = "SAME_LOWER"> (x, k)',
            ],
        ),
        IMAGES,
    ),
    "pools": (
        20,
        """(float[2, 2, h, w] x) => (peak, where, back, same, norm) {
            peak, where = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (x)
            back = MaxUnpool <kernel_shape = [2, 2], strides = [2, 2]> (peak, where)
            same = AveragePool <kernel_shape = [3, 2], strides = [2, 2], auto_pad = "SAME_LOWER"> (x)
            norm = LpPool <kernel_shape = [3, 2], strides = [2, 2], p = 3, ceil_mode = 1> (x)
        }""",
        [{"h": 4, "w": 6}, {"h": 8, "w": 2}],
    ),
    "positions_of_peaks": (
        20,
        """(float[2, 2, h, w] x) => (y, rows, z, columns) {
            ties = Round (x)
            y, rows = MaxPool <kernel_shape = [3, 2], strides = [2, 1], dilations = [1, 2],
                pads = [1, 0, 2, 1], ceil_mode = 1> (ties)
            z, columns = MaxPool <kernel_shape = [2, 3], storage_order = 1> (ties)
        }""",
        IMAGES,
    ),
    "shrunk_integers": (
        20,
        "(int32[n] x) => (y) { y = Shrink <lambd = 1.5, bias = 0.5> (x) }",
        [{"x": range(-4, 5)}],
    ),
    "mel_weights": (
        17,
        """(int64 bands, int64 size, float low) => (y) <int64 rate = {16000}, float high = {7600}> {
            y = MelWeightMatrix (bands, size, rate, low, high)
        }""",
        [{"bands": 40, "size": 400, "low": 20}, {"bands": 9, "size": 16, "low": 0}],
    ),
    "einsum": (
        20,
        each(
            "float[2, n, 3] x, float[3, n] y, float[n, n] z, float[1, 3, 4] u",
            "",
            [
                'Einsum <equation = "bij,jk,kl->lb"> (x, y, z)',
                'Einsum <equation = "ii"> (z)',
                'Einsum <equation = "...ij,...jk->...ik"> (x, u)',
                'Einsum <equation = "ji,ii->ij"> (y, z)',
            ],
        ),
        LENGTHS[1:],
    ),
    "orderings": (
        20,
        """(int64[n, 2] x, int64[1] k) => (best, at, nonzero, rows, first, inverse, counts, sums, last)
        <int64 axis = {0}> {
            best, at = TopK <axis = 0> (x, k)
            nonzero = NonZero (x)
            rows, first, inverse, counts = Unique <axis = 0, sorted = 0> (x)
            sums = CumSum <exclusive = 1, reverse = 1> (x, axis)
            last = ArgMax <select_last_index = 1> (x)
        }""",
        [{"n": 1, "k": [1]}, {"n": 9, "k": [0]}, {"n": 40, "k": [13]}, {"n": 17, "k": [17]}],
    ),
    "recurrent": (
        20,
        """(float[t, 3, 2] x, int32[3] lengths, float[2, 8, 2] w, float[2, 8, 2] r, float[2, 16] b,
            float[2, 3, 2] h0, float[2, 6] p, float[1, 6, 2] gw, float[1, 12] gb) => (y, h, c, g, gh) {
            y, h, c = LSTM <hidden_size = 2, direction = "bidirectional", clip = 1.5>
                (x, w, r, b, lengths, h0, h0, p)
            g, gh = GRU <hidden_size = 2, direction = "reverse", linear_before_reset = 1,
                activations = ["HardSigmoid", "Softsign"], activation_alpha = [0.3],
                activation_beta = [0.4]> (x, gw, gw, gb, lengths)
        }""",
        [{"t": 4, "lengths": [4, 1, 2]}, {"t": 2, "lengths": [0, 2, 1]}],
    ),
    "attention": (
        23,
        """(float[1, 4, s, 8] q, float[1, 2, s, 8] k, float[1, 2, p, 8] past, float[s, t] mask)
            => (y, keys, values) {
            y, keys, values = Attention (q, k, k, mask, past, past)
        }""",
        [{"s": 3, "p": 0, "t": 3}, {"s": 1, "p": 4, "t": 5}],
    ),
    "sequences": (
        20,
        """(float[n, 5] x) => (stacked, piece, count) <int64 two = {2}, int64 back = {-1}> {
            columns = SplitToSequence <axis = 1, keepdims = 0> (x)
            fewer = SequenceErase (columns, two)
            first = SequenceAt (columns, two)
            moved = SequenceInsert (fewer, first, back)
            stacked = ConcatFromSequence <axis = -1, new_axis = 1> (moved)
            pairs = SplitToSequence <axis = -1> (x, two)
            piece = SequenceAt (pairs, back)
            count = SequenceLength (pairs)
        }""",
        LENGTHS[1:],
    ),
    "a few of many boxes, which may or may not be among the best": (
        20,
        each(
            "float[2, n, 4] boxes, float[2, 2, n] scores, float[1] overlap",
            "int64[1] most = {9}",
            ["NonMaxSuppression (boxes, scores, most, overlap)"],
        ),
        [{"n": n, "overlap": [overlap]} for n, overlap in product((3, 300), (0, 0.02, 0.9))],
    ),
    "columns to images": (
        20,
        each(
            "float[n, 12, 20] x, float[n, 12, 130] long",
            "int64[2] image = {7, 6}, int64[2] block = {2, 3}, int64[1] row = {132}, int64[1] taps = {3}",
            [
                "Col2Im <strides = [2, 1], dilations = [1, 2], pads = [1, 2, 0, 1]> (x, image, block)",
                "Col2Im (long, row, taps)",
            ],
        ),
        LENGTHS[1:3],
    ),
    "deformed groups": (
        20,
        each(
            "float[2, 12, 5, 6] x, float[4, 6, 2, 3] w, float[2, 36, 4, 4] o, float[2, 18, 4, 4] m",
            "",
            ['DeformConv <group = 2, offset_group = 3> (x, w, o, "", m)'],
        ),
        [{}],
    ),
    "the best of a long row": (
        20,
        """(float[3, n] x) => (high, at_high, low, at_low) <int64[1] k = {5}> {
            high, at_high = TopK (x, k)
            low, at_low = TopK <largest = 0> (x, k)
        }""",
        [{"n": n} for n in (5, 69, 70, 500)],
    ),
    "detection": (
        20,
        """(float[2, n, 4] boxes, float[2, 3, n] scores, float[2, 2, 6, 7] x, float[2, 4] rois)
            => (kept, pooled)
        <int64[1] most = {4}, float[1] overlap = {0.1}, float[1] least = {-0.5}, int64[2] of = {1, 0}> {
            kept = NonMaxSuppression (boxes, scores, most, overlap, least)
            pooled = RoiAlign <output_height = 2, output_width = 3> (x, rois, of)
        }""",
        [
            {"rois": [[0.5, 1, 6, 5.5], [-2, 2, 3, 3]], **more}
            for more in ({"n": 1}, {"n": 12}, {"n": 1, "scores": np.full((2, 3, 1), -1)})
        ],
    ),
}


@pytest.mark.parametrize("engine", ["reference", pytest.param("c", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", CASES)
def test_matches_onnxruntime(name, engine):
    opset, text, samples = CASES[name]
    check_against_onnxruntime(model(text, opset), samples, engine)


@pytest.mark.parametrize("engine", ["reference", "loop"])
@pytest.mark.parametrize(
    "node",
    [
        "Gather (x, i)",
        "GatherElements (x, i)",
        "GatherND (x, i)",
        "ScatterElements (x, i, u)",
    ],
)
def test_an_index_out_of_range_is_an_error(node, engine):
    source = model(f"(float[3] x, int64[1] i, float[1] u) => (y) {{ y = {node} }}")
    compiled = tenfold.compile(source, engine=engine)
    compiled.run(None, {"x": [1, 2, 3], "i": [-3], "u": [0]})
    for index in 3, -4:
        with pytest.raises(tenfold.InputError, match="out of range"):
            compiled.run(None, {"x": [1, 2, 3], "i": [index], "u": [0]})


@pytest.mark.parametrize("engine", ["reference", "loop"])
def test_a_range_whose_span_overflows(engine):
    source = model("(int64 a, int64 b, int64 step) => (y) { y = Range (a, b, step) }")
    compiled, far = tenfold.compile(source, engine=engine), 2**62 + 5
    (y,) = compiled.run(None, {"a": far, "b": -far, "step": -(2**62)})
    assert y.tolist() == [far, 5, 5 - 2**62]
    with pytest.raises(tenfold.InputError, match="out of range"):
        compiled.run(None, {"a": -far, "b": far, "step": 1})


def test_a_scatter_without_coordinates_updates_the_whole_tensor():
    source = model(
        """(float[2] x, int64[3, 0] i, float[3, 2] u) => (y) {
            y = ScatterND <reduction = "add"> (x, i, u)
        }""",
        29,
    )
    (y,) = run(source, x=[1, 2], i=np.zeros((3, 0), np.int64), u=[[1, 0], [2, 0], [3, 4]])
    assert y.tolist() == [7, 6]


def test_unique_slices_that_are_empty():
    source = model(
        "(float[3, 0] x) => (y, i, j, counts) { y, i, j, counts = Unique <axis = 0> (x) }"
    )
    assert run(source, x=np.zeros((3, 0), np.float32))[3].tolist() == [3]


@pytest.mark.parametrize(
    ("node", "opset", "wanted"),
    [
        ("Clip (x, low)", 13, [[1, np.inf]]),
        ("Slice (x, back, far, back, back)", 13, [[]]),
        ("Squeeze (x, none)", 13, [[0, np.inf]]),
        ("OneHot (back, two, values)", 9, [[3, 3]]),
        ("OneHot (back, two, values)", 11, [[3, 4]]),
    ],
)
def test_where_the_standard_and_onnxruntime_disagree(node, opset, wanted):
    constants = f"""float low = {{1}}, int64[1] back = {{-1}}, int64[1] far = {{{END}}},
        int64[0] none = {{}}, int64 two = {{2}}, float[2] values = {{3, 4}}"""
    source = model(each("float[1, n] x", constants, [node]), opset)
    assert run(source, x=[[0, np.inf]])[0].tolist() == wanted


def test_the_quiet_bins_of_a_short_transform_keep_their_digits():
    x = (np.hanning(21)[:20] * np.linspace(0.01, 0.02, 50)[:, None]).astype(np.float32)
    (y,) = run(model("(float[50, 20, 1] x) => (y) { y = DFT (x) }", 17), x=x[..., None])
    np.testing.assert_allclose(y @ [1, 1j], np.fft.fft(x.astype(float)), rtol=1e-4, atol=1e-15)


def test_integer_powers_are_exact():
    source = model("(int64[5] x, int64[5] y) => (z) { z = Pow (x, y) }")
    (z,) = run(source, x=[3, -1, 2, -1, 0], y=[39, 1001, -1, -3, 0])
    assert z.tolist() == [3**39, -1, 0, -1, 1]


@pytest.mark.parametrize("engine", ["reference", "loop"])
def test_softplus_keeps_its_digits_at_both_ends(engine):
    x = np.array([-80, -20, -10, 0, 30, 200, np.inf, -np.inf], np.float32)
    (y,) = run(model("(float[8] x) => (y) { y = Softplus (x) }"), engine, x=x)
    np.testing.assert_allclose(y, np.logaddexp(x.astype(float), 0), rtol=1e-6)


RANDOM = """(float[n] x) => (a, same, other, uniform) {
    a = RandomNormalLike <seed = 1.0, mean = 2.0, scale = 3.0> (x)
    same = RandomNormalLike <seed = 1.0, mean = 2.0, scale = 3.0> (x)
    other = RandomNormalLike (x)
    uniform = RandomUniformLike <low = -1.0> (x)
}"""


def test_random_numbers_have_their_distribution_and_follow_their_seed():
    a, same, other, uniform = run(model(RANDOM), x=np.zeros(100_000, np.float32))
    assert (a == same).all()
    assert abs(np.corrcoef([a, other, uniform, np.roll(a, 1)]) - np.eye(4)).max() < 0.015
    assert abs(a.mean() - 2) < 0.04 and abs(a.std() - 3) < 0.04
    assert abs((abs(other) > 1.96).mean() - 0.05) < 0.003
    assert abs(np.histogram(uniform, 10, (-1, 1))[0] - 10_000).max() < 400


def test_each_iteration_draws_new_random_numbers():
    source = """() => (all) <int64 trips = {3}> {
        all = Loop (trips, "") <body = step (int64 i, bool c) => (bool c, float[4] r) {
            r = RandomUniform <shape = [4]> ()
        }>
    }"""
    assert len(np.unique(run(model(source)))) == 12


def test_bernoulli_draws_ones_by_probability():
    chances = np.array([0, 0.1, 0.7, 1], np.float32)
    (y,) = run(
        model("(float[n, 4] x) => (y) { y = Bernoulli (x) }"), x=np.tile(chances, (20000, 1))
    )
    np.testing.assert_allclose(y.mean(0), chances, rtol=0.06)


def test_multinomial_draws_by_probability():
    source = model("(float[1, 3] x) => (y) { y = Multinomial <sample_size = 20000> (x) }")
    (y,) = run(source, x=np.array([[np.log(3), -np.inf, 0]], np.float32))
    np.testing.assert_allclose(np.bincount(y[0]) / 20000, [0.75, 0, 0.25], rtol=0.04)


@pytest.mark.parametrize("largest", [True, False])
def test_a_whole_sort_is_stable_at_each_length(largest):
    source = model(
        f"(float[n] x) => (y) {{ k = Shape (x) v, y = TopK <largest = {largest:d}> (x, k) }}"
    )
    compiled, random = tenfold.compile(source), np.random.default_rng(0)
    for size in *range(70), 127, 128, 129, 1000:
        x = random.choice(np.float32([-np.inf, -1, 0, 1, 2, 3, np.inf, np.nan]), size)
        keys = np.nan_to_num(x, nan=5, posinf=4, neginf=-2)
        wanted = np.argsort(-keys if largest else keys, stable=True)
        np.testing.assert_array_equal(compiled.run(None, {"x": x})[0], wanted)
