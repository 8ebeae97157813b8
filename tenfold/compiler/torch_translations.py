"""Translations to ONNX for the ops of PyTorch to which its exporter gives other results than eager's.

Each docstring names the exporter's fault.
`python -m tests.peers.pytorch` looks for more such ops.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from inspect import BoundArguments, signature
from pkgutil import resolve_name
from typing import Any

from tenfold.compiler.torch_packages import TORCHLIB, core, ir, op
from tenfold.errors import UnsupportedError

Translation = Callable[..., Any]
_BY_NAME: dict[str, Translation] = {}


def translations() -> dict[Any, Translation]:
    """For the exporter's `custom_translation_table`."""
    table = {resolve_name(f"torch:ops.aten.{name}"): each for name, each in _BY_NAME.items()}
    return table | {resolve_name("operator:floordiv"): _divide_sizes}


def _translates(*overloads: str) -> Callable[[Translation], Translation]:
    def register(translation: Translation) -> Translation:
        for name in overloads:
            _BY_NAME[name if "." in name else f"{name}.default"] = translation
        return translation

    return register


def _amends(originals: dict[str, str]) -> Callable[[Translation], Translation]:
    """The function gets the arguments by name. Before them comes the exporter's own translation, which
    takes only those that are to change."""

    def amended(amendment: Translation, path: str) -> Translation:
        def translation(*args: Any, **kwargs: Any) -> Any:
            original = resolve_name(f"{TORCHLIB}.{path}")
            bound = signature(original).bind(*args, **kwargs)
            bound.apply_defaults()

            def call(**changes: Any) -> Any:
                changed = BoundArguments(bound.signature, bound.arguments | changes)
                return original(*changed.args, **changed.kwargs)

            return amendment(call, **bound.arguments)

        return translation

    def register(amendment: Translation) -> Translation:
        for name, path in originals.items():
            _translates(name)(amended(amendment, path))
        return amendment

    return register


def _refuse(what: str, is_given: object) -> None:
    if is_given:
        raise UnsupportedError(f"the exporter would give {what} a wrong result")


def _constant(value: Any, dtype: Any) -> Any:
    return value if isinstance(value, ir.Value) else op.Constant(value=ir.tensor(value, dtype))


def _like(number: float, x: Any) -> Any:
    """Beside a tensor whose type is not known yet, a bare number would be a float32 or an int64."""
    return op.CastLike(_constant(number, ir.DataType.DOUBLE), x)


def _alike(a: Any, b: Any) -> tuple[Any, Any]:
    """Two operands, of which one may be a Python number, as tensors of one type."""
    types = [x.dtype if isinstance(x, ir.Value) else None for x in (a, b)]
    floats = [dtype for dtype in types if dtype and dtype.is_floating_point()]
    default = ir.DataType.FLOAT if float in (type(a), type(b)) else types[0] or types[1]
    dtype = floats[0] if floats else default
    a, b = (op.Cast(_constant(x, dtype), to=dtype) for x in (a, b))
    a.dtype = b.dtype = dtype
    return a, b


# Numbers


@_amends(
    {
        "scalar_tensor": "core:aten_scalar_tensor",
        "full": "core:aten_full",
        "full_like": "core:aten_full_like",
        "new_full": "core:aten_new_full",
        "fill.Scalar": "core:aten_fill",
        "masked_fill.Scalar": "core:aten_masked_fill",
        "clamp": "core:aten_clamp",
        "clamp_min": "core:aten_clamp_min",
        "clamp_max": "core:aten_clamp_max",
    }
)
def _with_doubles(original: Translation, **given: Any) -> Any:
    """It rounds Python's numbers to float32."""
    double = ir.DataType.DOUBLE
    if double not in (given.get("dtype"), getattr(given.get("self"), "dtype", None)):
        return original()
    return original(**{name: _constant(x, double) for name, x in given.items() if type(x) is float})


def _rest(a: Any, b: Any) -> tuple[Any, Any]:
    """That of a division towards zero, and whether a division downwards gives one less."""
    rest, zero = op.Mod(a, b, fmod=1), _like(0, a)
    return rest, op.Where(op.Less(b, zero), op.Greater(rest, zero), op.Less(rest, zero))


@_translates("floor_divide", "floor_divide.Scalar")
def _floor_divide(a: Any, b: Any) -> Any:
    """It takes the floor of a rounded quotient."""
    a, b = _alike(a, b)
    if a.dtype.is_integer():
        return core.aten_floor_divide(a, b)
    rest, is_less = _rest(a, b)
    quotient = op.Sub(op.Round(op.Div(op.Sub(a, rest), b)), op.Cast(is_less, to=a.dtype))
    return op.Where(op.Equal(b, 0), op.Div(a, b), quotient)


def _divide_sizes(a: Any, b: Any) -> Any:
    """It truncates, as in -(-n // 4). This form stays one that the algebra of sizes can follow."""
    a, b = _alike(a, b)
    return op.Div(op.Sub(a, op.Mod(a, b)), b) if a.dtype.is_integer() else _floor_divide(a, b)


@_translates("div.Tensor_mode", "div.Scalar_mode")
def _divide(a: Any, b: Any, rounding_mode: str | None = None) -> Any:
    """It divides integers as float32."""
    a, b = _alike(a, b)
    if rounding_mode == "floor":
        return _floor_divide(a, b)
    if rounding_mode == "trunc" and a.dtype.is_integer():
        return op.Div(a, b)
    return core.aten_div_mode(a, b, rounding_mode)


@_translates("remainder.Tensor", "remainder.Scalar", "remainder.Scalar_Tensor")
def _remainder(a: Any, b: Any) -> Any:
    """It subtracts a rounded product."""
    a, b = _alike(a, b)
    if a.dtype.is_integer():
        return op.Mod(a, b)
    rest, is_less = _rest(a, b)
    return op.Where(is_less, op.Add(rest, b), rest)


def _has_sign(x: Any) -> Any:
    return op.Or(op.Less(x, 0), op.Less(op.Reciprocal(x), _like(0, x)))


@_translates("signbit")
def _signbit(x: Any) -> Any:
    """It misses that of -0."""
    return _has_sign(x) if x.dtype.is_floating_point() else core.aten_signbit(x)


@_translates("sign")
def _sign(x: Any) -> Any:
    """It keeps NaN."""
    return op.Where(op.Equal(x, x), core.aten_sign(x), _constant(0, x.dtype))


@_translates("heaviside")
def _heaviside(x: Any, values: Any) -> Any:
    """It takes NaN for positive."""
    return op.Where(op.Equal(x, 0), values, op.Cast(op.Greater(x, 0), to=x.dtype))


@_amends({"logit": "core:aten_logit", "xlogy.Tensor": "special:aten_special_xlogy"})
def _keeping_nan(original: Translation, **given: Any) -> Any:
    """It drops a NaN under the logarithm."""
    x = given.get("other", given["self"])
    return op.Where(op.IsNaN(x), x, original())


@_translates("atan2")
def _atan2(y: Any, x: Any) -> Any:
    """It gives the negative x axis the angle -pi, and NaN the angle 0."""
    rise, run = op.Abs(y), op.Abs(x)
    angle = op.Atan(op.Where(op.Equal(rise, run), op.Sign(rise), op.Div(rise, run)))
    angle = op.Where(_has_sign(x), op.Sub(_like(math.pi, x), angle), angle)
    return op.Where(_has_sign(y), op.Neg(angle), angle)


def _is_small(x: Any) -> Any:
    return op.Less(op.Abs(x), _like(0.5, x))


@_translates("log1p")
def _log1p(x: Any) -> Any:
    """It loses the digits of a small x. The second term is what rounding took from 1 + x."""
    rounded = op.Add(x, 1)
    lost = op.Div(op.Sub(x, op.Sub(rounded, _like(1, x))), rounded)
    return op.Add(op.Log(rounded), op.Where(_is_small(x), lost, _like(0, x)))


@_translates("expm1", "special_expm1")
def _expm1(x: Any) -> Any:
    """It loses the digits of a small x."""
    half, one = op.Tanh(op.Mul(x, 0.5)), _like(1, x)
    small = op.Div(op.Add(half, half), op.Sub(one, half))
    return op.Where(_is_small(x), small, op.Sub(op.Exp(x), one))


@_translates("erfc", "special_erfc")
def _erfc(x: Any) -> Any:
    """It takes 1 - erf(x) in float32, which is 0 from 4 on."""
    wide = op.Cast(x, to=ir.DataType.DOUBLE)
    return op.CastLike(op.Sub(_like(1, wide), op.Erf(wide)), x)


@_translates("special_erfcx")
def _erfcx(x: Any) -> None:
    """It multiplies that 0 by a huge number. `log_ndtr` comes to this op too."""
    _refuse("erfcx", True)


@_translates("log_sigmoid")
def _log_sigmoid(x: Any) -> Any:
    """Its sigmoid underflows."""
    return op.Neg(op.Softplus(op.Neg(x)))


@_translates("logaddexp")
def _logaddexp(a: Any, b: Any) -> Any:
    """Its powers overflow."""
    gap = op.Where(op.Equal(a, b), _like(0, a), op.Neg(op.Abs(op.Sub(a, b))))
    return op.Add(op.Max(a, b), op.Softplus(gap))


@_translates("logaddexp2")
def _logaddexp2(a: Any, b: Any) -> Any:
    """Its powers overflow."""
    scale = _like(math.log(2), a)
    return op.Div(_logaddexp(op.Mul(a, scale), op.Mul(b, scale)), scale)


# Axes and indices


def _size(x: Any, axis: int) -> Any:
    return op.Gather(op.Shape(x), axis)


@_translates("logcumsumexp")
def _logcumsumexp(x: Any, dim: int) -> Any:
    """It subtracts the maximum of the whole axis, so that early terms underflow."""
    if not (rank := len(x.shape)):
        return op.Identity(x)
    axis = dim % rank
    steps = op.Reshape(op.Range(0, _size(x, axis), 1), [-1, *[1] * (rank - axis - 1)])
    is_earlier = op.LessOrEqual(steps, op.Unsqueeze(steps, [1]))
    terms = op.Where(is_earlier, op.Unsqueeze(x, [axis]), _like(-math.inf, x))
    return op.ReduceLogSumExp(terms, [axis + 1], keepdims=False)


@_translates("diagonal", "diagonal_copy")
def _diagonal(x: Any, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Any:
    """It multiplies the other elements by 0, which makes NaN of infinities."""
    rank, rest = len(x.shape), 2**63 - 1
    axes = [dim1 % rank, dim2 % rank]
    x = op.Transpose(x, perm=[*(axis for axis in range(rank) if axis not in axes), *axes])
    x = op.Slice(x, [max(-offset, 0), max(offset, 0)], [rest, rest], [-2, -1])
    rows, columns = _size(x, -2), _size(x, -1)
    shape = op.Concat(op.Shape(x, end=-2), op.Unsqueeze(op.Mul(rows, columns), [0]), axis=0)
    places = op.Mul(op.Range(0, op.Min(rows, columns), 1), op.Add(columns, 1))
    return op.Gather(op.Reshape(x, shape, allowzero=True), places, axis=-1)


@_translates("squeeze.dim")
def _squeeze(x: Any, dim: int) -> Any:
    """It refuses an axis that is longer than 1. Tracing takes an open size to be longer."""
    return op.Squeeze(x, [dim]) if len(x.shape) and x.shape[dim] == 1 else op.Identity(x)


@_amends({"mean.dim": "core:aten_mean_dim"})
def _mean(original: Translation, self: Any, dim: Any, **_: Any) -> Any:
    """It refuses to take all axes."""
    return original(dim=list(range(len(self.shape))) if dim is None else dim)


def _extreme(reduction: str, x: Any, dim: Sequence[int] = (), keepdim: bool = False) -> Any:
    """It refuses to take all axes."""
    return getattr(op, reduction)(x, list(dim) if dim and len(x.shape) else None, keepdims=keepdim)


_translates("amax")(partial(_extreme, "ReduceMax"))
_translates("amin")(partial(_extreme, "ReduceMin"))


@_translates("sort.stable")
def _sort(x: Any, *, stable: bool | None, dim: int = -1, descending: bool = False) -> Any:
    """It lacks this form, though its sort is stable."""
    return core.aten_sort(x, dim, descending)


@_translates("narrow")
def _narrow(x: Any, dim: int, start: Any, length: Any) -> Any:
    """From a negative start, it takes the end of the axis for its beginning."""
    is_negative = isinstance(start, int) and start < 0
    return core.aten_narrow(x, dim, op.Add(_size(x, dim), start) if is_negative else start, length)


@_amends({"repeat_interleave.self_int": "core:aten_repeat_interleave_self_int"})
def _repeat(original: Translation, self: Any, repeats: Any, dim: int | None, **_: Any) -> Any:
    """It gives a number of repeats that varies to the wrong axis."""
    if isinstance(repeats, int):
        return original()
    x, axis = (op.Reshape(self, [-1]), 0) if dim is None else (self, dim)
    places = op.Div(op.Range(0, op.Mul(_size(x, axis), repeats), 1), repeats)
    return op.Gather(x, places, axis=axis)


@_amends({"any": "core:aten_all", "any.dim": "core:aten_all_dim", "any.dims": "core:aten_all_dims"})
def _any(all_of: Translation, self: Any, **_: Any) -> Any:
    """It is true of no elements."""
    is_zero = op.Equal(self, _constant(0, self.dtype))
    is_zero.shape = self.shape
    return op.Not(all_of(self=is_zero))


@_amends({"index.Tensor": "core:aten_index"})
def _index(original: Translation, indices: Sequence[Any], **_: Any) -> Any:
    """Beside a mask, it takes integers for masks too, or leaves them out."""
    given = [index for index in indices if index is not None]
    masks = [index for index in given if index.dtype == ir.DataType.BOOL]
    is_plain = len(given) == 1 or sum(len(mask.shape) == 1 for mask in masks) == len(given)
    _refuse("a mask beside other indices", masks and not is_plain)
    return original()


@_amends({"scatter_reduce.two": "core:aten_scatter_reduce"})
def _scatter_reduce(original: Translation, self: Any, src: Any, reduce: str, **_: Any) -> Any:
    """For a mean, it takes the last element."""
    if reduce != "mean":
        return original()
    ones = {"self": self, "src": src}
    for name, x in ones.items():
        ones[name] = op.Expand(_constant(1, x.dtype), op.Shape(x))
        ones[name].shape, ones[name].dtype = x.shape, x.dtype
    total, count = original(reduce="sum"), original(reduce="sum", **ones)
    total.dtype = count.dtype = self.dtype
    return _floor_divide(total, count) if self.dtype.is_integer() else op.Div(total, count)


@_amends({"multinomial": "core:aten_multinomial"})
def _multinomial(original: Translation, num_samples: int, replacement: bool, **_: Any) -> Any:
    """It always replaces."""
    _refuse("multinomial without replacement", not replacement and num_samples != 1)
    return original()


# Layers


@_amends({name: f"core:aten_{name}" for name in ("addmm", "addmv", "addbmm", "baddbmm")})
def _add_product(original: Translation, self: Any, beta: float, **_: Any) -> Any:
    """A beta of 0 does not hide NaN."""
    return original(self=_constant(0, self.dtype) if beta == 0 else self)


@_amends({"avg_pool2d": "nn:aten_avg_pool2d", "avg_pool3d": "nn:aten_avg_pool3d"})
def _average(original: Translation, divisor_override: int | None, **given: Any) -> Any:
    """It ignores the divisor."""
    if divisor_override is None:
        return original()
    _refuse("divisor_override with ceil_mode", given["ceil_mode"])
    factor = math.prod(given["kernel_size"]) / divisor_override
    return op.Mul(original(count_include_pad=True), _like(factor, given["self"]))


@_amends(
    {
        "native_batch_norm": "core:aten_native_batch_norm",
        "_native_batch_norm_legit": "core:aten_native_batch_norm",
        "_native_batch_norm_legit_functional": "core:aten__native_batch_norm_legit_functional",
    }
)
def _batch_norm(original: Translation, input: Any, training: bool, **given: Any) -> Any:
    """In training mode, it normalizes by the running statistics, and leaves them as they are."""
    if not training:
        return original()
    results = original(running_mean=None, running_var=None)
    if len(results) == 3:
        return results
    *results, mean, variance = results
    count = op.CastLike(op.Div(op.Size(input), _size(input, 1)), variance)
    unbiased = op.Mul(variance, op.Div(count, op.Sub(count, _like(1, count))))
    pairs = (given["running_mean"], mean), (given["running_var"], unbiased)
    momentum = _like(given["momentum"], mean)
    return *results, *(op.Add(old, op.Mul(op.Sub(new, old), momentum)) for old, new in pairs)


def _resize(original: Translation, self: Any, attributes: dict[str, Any], **given: Any) -> Any:
    """It ignores the scales, which matter where they do not give whole sizes."""
    _refuse("antialias with align_corners", given["align_corners"] and "antialias" in attributes)
    scales = [x for name, x in given.items() if name.startswith("scales")]
    if given["align_corners"] or all(float(x or 1).is_integer() for x in scales):
        return original()
    for old, new, scale in zip(self.shape[2:], given["output_size"], scales, strict=True):
        is_known = isinstance(old, int) and isinstance(new, int)
        _refuse("sizes beside other scales", not scale or (is_known and new != int(old * scale)))
    return op.Resize(self, None, op.Constant(value_floats=[1.0, 1.0, *scales]), **attributes)


_ANTIALIAS = {"antialias": 1, "exclude_outside": 1}
_RESIZES: dict[str, dict[str, Any]] = {
    "upsample_linear1d": {"mode": "linear"},
    "upsample_bilinear2d": {"mode": "linear"},
    "upsample_trilinear3d": {"mode": "linear"},
    "upsample_bicubic2d": {"mode": "cubic"},
    "_upsample_bilinear2d_aa": {"mode": "linear", **_ANTIALIAS},
    "_upsample_bicubic2d_aa": {"mode": "cubic", "cubic_coeff_a": -0.5, **_ANTIALIAS},
}
for _name, _attributes in _RESIZES.items():
    _amends({_name: f"nn:aten_{_name}"})(partial(_resize, attributes=_attributes))


def _for_heads(x: Any, query: Any) -> Any:
    """Repeats each head of keys or values for its group, in the form that attention's pattern knows."""
    batch, heads, rest = op.Shape(x, end=1), op.Shape(x, start=1, end=2), op.Shape(x, start=2)
    wanted = op.Shape(query, start=1, end=2)
    groups = op.Expand(
        op.Unsqueeze(x, [2]), op.Concat(batch, heads, op.Div(wanted, heads), rest, axis=0)
    )
    y = op.Reshape(groups, op.Concat(batch, wanted, rest, axis=0), allowzero=True)
    y.shape, y.dtype = ir.Shape([x.shape[0], query.shape[1], *x.shape[2:]]), x.dtype
    return y


@_amends(
    {
        f"{prefix}scaled_dot_product_{kind}": f"nn:aten_{prefix}scaled_dot_product_{kind}"
        for prefix, kind in [
            ("", "attention"),
            ("_", "flash_attention"),
            ("_", "flash_attention_for_cpu"),
            ("_", "efficient_attention"),
        ]
    }
)
def _attention(original: Translation, dropout_p: float, **given: Any) -> Any:
    """It never drops, and a query that sees no key gets NaN or a mean in place of 0.

    The forms that torch.compile gives also lack grouped heads.
    """
    _refuse("attention with dropout", dropout_p)
    query, key, value = (given[name] for name in ("query", "key", "value"))
    if "enable_gqa" not in given and key.shape[1] not in (1, query.shape[1]):
        original = partial(original, key=_for_heads(key, query), value=_for_heads(value, query))
    if (mask := given.get("attn_mask", given.get("attn_bias"))) is None:
        return original()
    results = original()
    y, *others = [results] if isinstance(results, ir.Value) else results
    sees = mask if mask.dtype == ir.DataType.BOOL else op.Not(op.Equal(mask, -math.inf))
    sees_any = op.Cast(op.ReduceMax(op.Cast(sees, to=ir.DataType.INT32), [-1]), to=ir.DataType.BOOL)
    y = op.Where(sees_any, y, _like(0, y))
    return (y, *others) if others else y


@_amends({"cross_entropy_loss": "nn:aten_cross_entropy_loss"})
def _cross_entropy(original: Translation, label_smoothing: float, **_: Any) -> Any:
    """It does not smooth."""
    _refuse("label_smoothing", label_smoothing)
    return original()
