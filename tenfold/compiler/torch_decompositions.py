"""Ops of PyTorch that are rewritten in its simpler ones before an export.

The exporter lacks them, or has the fault that a docstring names.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import zip_longest
from operator import attrgetter
from typing import Any

from tenfold.compiler import torch_doubles
from tenfold.compiler.torch_doubles import Decomposition
from tenfold.compiler.torch_packages import torch

_BY_NAME: dict[str, Decomposition] = {}


def _decomposes(*overloads: str) -> Callable[[Decomposition], Decomposition]:
    def register(decomposition: Decomposition) -> Decomposition:
        _BY_NAME.update(dict.fromkeys(overloads, decomposition))
        return decomposition

    return register


def decomposed(program: Any) -> Any:
    """An `ExportedProgram`. Tracing it again is slow, so one that has no such op stays as it is."""
    nodes = [node for module in program.graph_module.modules() for node in module.graph.nodes]
    table = {attrgetter(name)(torch.ops.aten): each for name, each in _BY_NAME.items()}
    if any(torch_doubles.is_double(node.meta.get("val")) for node in nodes):
        table |= torch_doubles.decompositions()
    return program.run_decompositions(table) if any(x.target in table for x in nodes) else program


@_decomposes("angle.default")
def _angle(z: Any) -> Any:
    """The exporter's has the faults of its atan2, and a translation is not asked for complex numbers."""
    if z.is_complex():
        return torch.atan2(z.imag, z.real)
    return torch.atan2(z.new_zeros(()), torch.where(z == 0, 1, z))


@_decomposes("hypot.default")
def _hypot(a: Any, b: Any) -> Any:
    a, b = a.abs(), b.abs()
    large, small = a.maximum(b), a.minimum(b)
    scaled = large * (1 + torch.where(large == 0, 0, small / large).square()).sqrt()
    return torch.where(a.isinf() | b.isinf(), torch.inf, scaled)


@_decomposes("abs.default")
def _abs(z: Any) -> Any:
    """The squares of a complex number's parts overflow."""
    return _hypot(z.real, z.imag) if z.is_complex() else NotImplemented


def _window(terms: Sequence[float], length: Any, periodic: bool = True, **options: Any) -> Any:
    """A sum of cosines. ONNX has another Hamming window than PyTorch, and the exporter few of the forms."""
    dtype = options.pop("dtype", None) or torch.get_default_dtype()
    steps = torch.arange(length, dtype=torch.float64, **options)
    count = steps.new_full((), length)
    angles = steps * math.tau / (count if periodic else count - 1)
    cosines = sum(term * (k * angles).cos() for k, term in enumerate(terms))
    return torch.where(count == 1, 1, cosines).to(dtype)


_decomposes("hann_window.default", "hann_window.periodic")(partial(_window, [0.5, -0.5]))
_decomposes("blackman_window.default", "blackman_window.periodic")(
    partial(_window, [0.42, -0.5, 0.08])
)


@_decomposes(
    "hamming_window.default",
    *(f"hamming_window.periodic{x}" for x in ("", "_alpha", "_alpha_beta")),
)
def _hamming(
    length: Any, periodic: bool = True, alpha: float = 0.54, beta: float = 0.46, **options: Any
) -> Any:
    return _window([alpha, -beta], length, periodic, **options)


@_decomposes("_transformer_encoder_layer_fwd.default")
def _encoder_layer(x: Any, width: int, heads: int, *rest: Any) -> Any:
    """The one op that `nn.TransformerEncoderLayer` takes for inference, and that the exporter lacks."""
    F, schema = torch.nn.functional, torch.ops.aten._transformer_encoder_layer_fwd.default._schema
    given = dict(zip_longest((argument.name for argument in schema.arguments[3:]), rest))

    def weights(name: str) -> tuple[Any, Any]:
        return given[name.format("weight")], given[name.format("bias")]

    def attend(x: Any) -> Any:
        projected = F.linear(x, *weights("qkv_{}"))
        q, k, v = projected.unflatten(-1, (3, heads, -1)).permute(2, 0, 3, 1, 4)
        scores = q @ k.mT * (width // heads) ** -0.5
        if (mask := given["mask"]) is not None:
            hidden = mask[:, None, None] if given["mask_type"] == 1 else mask
            scores = scores.masked_fill(hidden != 0, -torch.inf)
        return F.linear((scores.softmax(-1) @ v).transpose(1, 2).flatten(2), *weights("proj_{}"))

    def feed(x: Any) -> Any:
        activation = F.gelu if given["use_gelu"] else F.relu
        return F.linear(activation(F.linear(x, *weights("ffn_{}_1"))), *weights("ffn_{}_2"))

    for part, norm in (attend, weights("norm_{}_1")), (feed, weights("norm_{}_2")):
        if given["norm_first"]:
            x = x + part(F.layer_norm(x, [width], *norm, given["eps"]))
        else:
            x = F.layer_norm(x + part(x), [width], *norm, given["eps"])
    return x


# Random numbers


@_decomposes("normal.float_Tensor", "normal.Tensor_Tensor")
def _normal(mean: Any, deviation: Any, generator: None = None) -> Any:
    """It draws one number for each mean, which the deviations then share."""
    return mean + deviation * torch.randn_like(mean + deviation)


def _random_bits(size: Sequence[Any], device: Any) -> Any:
    """63 of them in an int64, from three floats."""
    draws = (torch.rand(size, dtype=torch.float32, device=device) * 2**21 for _ in range(3))
    return sum(draw.long() * 2 ** (21 * n) for n, draw in enumerate(draws))


@_decomposes("randint.low")
def _randint(
    low: Any, high: Any, size: Sequence[Any], dtype: Any = None, device: Any = None, **_: Any
) -> Any:
    """It scales one float32, and so misses most numbers of a wide range."""
    return (low + _random_bits(size, device) % (high - low)).to(dtype or torch.int64)


@_decomposes("rand.default")
def _rand(size: Sequence[Any], dtype: Any = None, device: Any = None, **_: Any) -> Any:
    """It rounds a float32, which gives halves a 1 and doubles few digits."""
    dtype = dtype or torch.get_default_dtype()
    if dtype == torch.float32 or dtype.is_complex:
        return NotImplemented
    count = int(2 / torch.finfo(dtype).eps)
    return (_random_bits(size, device) % count).to(dtype) / count


@_decomposes("uniform.default")
def _uniform(x: Any, low: float = 0, high: float = 1, generator: None = None) -> Any:
    return low + (high - low) * torch.rand_like(x)


def _like(draw: Decomposition, x: Any, *bounds: Any, **options: Any) -> Any:
    dtype, device = options.get("dtype") or x.dtype, options.get("device") or x.device
    return draw(*bounds, x.shape, dtype, device)


_decomposes("randint.default")(partial(_randint, 0))
_decomposes("randint_like.default")(partial(_like, partial(_randint, 0)))
_decomposes("randint_like.low_dtype")(partial(_like, _randint))
_decomposes("rand_like.default")(partial(_like, _rand))
