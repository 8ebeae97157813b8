"""The attention, rotary, norm and activation ops of com.microsoft, against onnxruntime."""

import numpy as np
import pytest

import tenfold
from tenfold.errors import InputError, ModelError, UnsupportedError
from tenfold.frontend.sources import load_module
from tests.frontend.nodes import Draw, compare, expected, node

CACHED = ("y", "present_key", "present_value")


def group_query(
    lengths=(8,), tokens=3, held=5, *, packed=False, pairs=0, extra=(), dtype=np.float32, **options
):
    """Each sequence has its `lengths` after this step. The past cache has `held` rows, if any."""
    draw, batch, total = Draw(), len(lengths), max(lengths)

    def floats(*shape, present=True):
        return draw(*shape, dtype=dtype) if present else None

    arrays = {
        "query": floats(batch, tokens, 256 if packed else 128),
        "key": floats(batch, tokens, 64, present=not packed),
        "value": floats(batch, tokens, 64, present=not packed),
        "past_key": floats(batch, 2, held or 0, 32, present=held is not None),
        "past_value": floats(batch, 2, held or 0, 32, present=held is not None),
        "seqlens_k": np.array(lengths, np.int32) - 1,
        "total": np.array(total, np.int32),
        "cos": floats(40, pairs, present=pairs),
        "sin": floats(40, pairs, present=pairs),
        "positions": draw.rng.integers(0, 20, (batch, tokens)) if "positions" in extra else None,
        "bias": floats(1, 4, tokens, total, present="bias" in extra),
        "head_sink": floats(4, present="head_sink" in extra),
    }
    fed = arrays.keys() - ({"seqlens_k", "total"} if "known" in extra else set())
    options |= {"num_heads": 4, "kv_num_heads": 2, "do_rotary": int(pairs > 0)}
    return node("GroupQueryAttention", arrays, CACHED, fed, **options)


def resident(length, held, window):
    step = held - window + 1
    return length - step * -(-max(length - held, 0) // step)


SLIDING = {"sliding_window_cache": 1, "local_window_size": 3, "pairs": 16}


@pytest.mark.parametrize("known", [(), ("known",)], ids=["data", "known"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"packed": True, "pairs": 16, "scale": 0.3},
        {"pairs": 8, "rotary_interleaved": 1},
        {"pairs": 8, "local_window_size": 2, "softcap": 1.5},
        {"pairs": 16, "dtype": np.float16},
        {"causal": 0},
        {"extra": ("head_sink",), "lengths": (6, 2), "tokens": 1},
        {"extra": ("bias",), "softcap": 2.0},
        {"extra": ("positions",), "pairs": 16},
        {"extra": ("positions",), "pairs": 16, "lengths": (3, 3), "held": 0},
        {"lengths": (3,), "held": None},
        {"lengths": (4, 1, 3), "tokens": 4, "held": 0, "pairs": 16, "local_window_size": 2},
        {"lengths": (6, 2, 4), "tokens": 1, "pairs": 16, "local_window_size": 3},
        {"lengths": (6, 2), "tokens": 1, "causal": 0},
        {"held": 12, "pairs": 16, "extra": ("bias",)},
        {"lengths": (3, 2), "held": 12, "pairs": 16},
        {"lengths": (4,), **SLIDING},
        {"lengths": (8,), **SLIDING},
        {"lengths": (9, 9), "tokens": 9, **SLIDING},
        {"lengths": (17,), "tokens": 7, **SLIDING},
        {"lengths": (6, 12, 2), "tokens": 1, **SLIDING},
        {"lengths": (10,), "tokens": 2, "held": 3, **SLIDING},
    ],
    ids=str,
)
def test_group_query_attention(options, known):
    lengths = options.get("lengths", (8,))
    rows = lengths
    if "sliding_window_cache" in options:
        rows = [resident(length, options.get("held", 5), 3) for length in lengths]

    def real_tokens(outputs):
        y, *caches = outputs
        parts = [y[i, :length] for i, length in enumerate(lengths)]
        parts += [cache[i, :, :count] for cache in caches for i, count in enumerate(rows)]
        return [*parts, *(np.array(x.shape) for x in outputs)]

    proto, feeds = group_query(**options | {"extra": options.get("extra", ()) + known})
    compare(proto, feeds, cut=real_tokens)


def test_spare_rows_of_a_cache_are_ignored_and_come_back_as_zeros():
    proto, feeds = group_query((6, 3), 1, 9)
    for cache in feeds["past_key"], feeds["past_value"]:
        cache[0, :, 5:] = cache[1, :, 2:] = np.nan
    compare(proto, feeds, engine="loop")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"seqlens_k": [8]}, "seqlens_k must be from 0"),
        ({"seqlens_k": [-1]}, "seqlens_k must be from 0"),
        ({"seqlens_k": [1], "total": 2}, "must count the new tokens"),
        ({"seqlens_k": [9], "total": 10}, "past_key is shorter"),
    ],
)
def test_lengths_that_do_not_fit(changes, message):
    proto, feeds = group_query()
    feeds |= {name: np.array(value, np.int32) for name, value in changes.items()}
    with pytest.raises(InputError, match=message):
        tenfold.compile(proto, engine="reference").run(None, feeds)


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"k_quant_type": "PER_TENSOR"}, "k_quant_type"),
        ({"q_norm_epsilon": 0.1}, "q_norm_epsilon"),
    ],
)
def test_group_query_refusals(options, name):
    with pytest.raises(UnsupportedError, match=name):
        load_module(group_query(**options)[0])


def test_a_required_input_is_left_out():
    proto, _ = group_query()
    proto.graph.node[0].input[0] = ""
    with pytest.raises(ModelError, match="the input 'query' must not be left out"):
        load_module(proto)


def multi_head(tokens=3, keys=3, held=0, mask=None, extra=(), **options):
    draw, total = Draw(), held + keys
    split = "split" in extra
    masks = {
        None: None,
        1: np.array([total, 2]),
        2: np.arange(total) >= np.array([[0], [1]]),
        3: draw(2, tokens, total) > -0.5,
    }
    arrays = {
        "query": draw(2, tokens, 16),
        "key": draw(2, 2, keys, 8) if split else draw(2, keys, 16),
        "value": draw(2, 2, keys, 8) if split else draw(2, keys, 16 if held else 10),
        "bias": draw(48 if held or split else 42) if "bias" in extra else None,
        "mask": mask and masks[mask].astype(np.int32),
        "added": draw(2, 1, tokens, total) if "added" in extra else None,
        "past_key": draw(2, 2, held, 8) if held else None,
        "past_value": draw(2, 2, held, 8) if held else None,
    }
    return node("MultiHeadAttention", arrays, CACHED if held else "y", num_heads=2, **options)


@pytest.mark.parametrize(
    "options",
    [
        {"keys": 5, "extra": ("bias", "added"), "scale": 0.7},
        {"keys": 5, "extra": ("split",)},
        {"keys": 5, "extra": ("split", "bias")},
        {"held": 4, "unidirectional": 1, "extra": ("bias",)},
        {"tokens": 1, "keys": 1, "held": 4, "mask": 2},
        {"keys": 5, "unidirectional": 1},
        {"tokens": 1, "keys": 5, "unidirectional": 1},
        {"mask": 1},
        {"mask": 2, "mask_filter_value": -2.0, "unidirectional": 1},
        {"mask": 3, "held": 2, "extra": ("added",)},
    ],
    ids=str,
)
def test_multi_head_attention(options):
    compare(*multi_head(**options))


def test_packed_multi_head_attention():
    """onnxruntime takes packed inputs only on GPUs, so it is given them apart."""
    packed = Draw()(2, 3, 2, 3, 8)
    q, k, v = (packed[:, :, :, i].reshape(2, 3, 16) for i in range(3))
    proto, feeds = node("MultiHeadAttention", {"q": q, "k": k, "v": v}, num_heads=2)
    wanted = expected(proto, feeds)
    for arrays in {"qkv": packed}, {"q": q, "kv": packed[:, :, :, 1:]}:
        compare(*node("MultiHeadAttention", arrays, num_heads=2), wanted)


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize(
    ("shape", "positions", "pairs", "options"),
    [
        ((2, 3, 16), [[5, 1, 2], [0, 0, 9]], 4, {}),
        ((2, 3, 16), [4], 4, {"num_heads": 2}),
        ((2, 3, 16), [4], 2, {"num_heads": 2, "rotary_embedding_dim": 4}),
        ((2, 4, 3, 8), [[5, 1, 2], [0, 0, 9]], 4, {}),
        ((2, 4, 3, 8), [7], 3, {"num_heads": 4, "rotary_embedding_dim": 6}),
    ],
)
def test_rotary_embedding(shape, positions, pairs, options, interleaved):
    draw = Draw()
    arrays = {"x": draw(*shape), "at": positions, "cos": draw(10, pairs), "sin": draw(10, pairs)}
    for fed in ["x"], ["x", "at"]:
        compare(*node("RotaryEmbedding", arrays, fed=fed, interleaved=interleaved, **options))


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(
    ("op", "shapes", "options"),
    [
        ("SkipLayerNormalization", [(2, 3, 8), (3, 8), (8,)], {}),
        ("SkipLayerNormalization", [(2, 3, 8), (1, 3, 8), (8,), None, (8,)], {"epsilon": 0.5}),
        ("SkipSimplifiedLayerNormalization", [(3, 8), (3, 8), (8,), (8,)], {"epsilon": 0.5}),
        ("SimplifiedLayerNormalization", [(2, 3, 8), (3, 8)], {"domain": "", "axis": 1}),
        ("Gelu", [(3, 8)], {}),
        ("BiasGelu", [(3, 8), (8,)], {}),
        ("FastGelu", [(3, 8)], {}),
        ("FastGelu", [(3, 8), (8,)], {}),
        ("QuickGelu", [(3, 8)], {}),
        ("QuickGelu", [(3, 8)], {"alpha": 1.0}),
    ],
)
def test_norms_and_activations(op, shapes, options, dtype):
    draw = Draw()
    arrays = {f"x{i}": shape and draw(*shape, dtype=dtype) for i, shape in enumerate(shapes)}
    compare(*node(op, arrays, ("y", "", "", "sum") if "Skip" in op else "y", **options))
