"""Keeps float64 exact where the exporter holds an op's constants in float32, as ONNX's attributes must.

Such an op is rewritten as arithmetic, in which the constants are operands. PyTorch has most of the rewrites.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tenfold.compiler.torch_packages import torch

Decomposition = Callable[..., Any]

_OPS = """
    addmm addmv baddbmm addr addcmul addcdiv deg2rad rad2deg sinc linspace logspace
    var std var_mean std_mean norm linalg_norm linalg_vector_norm
    dist pairwise_distance cosine_similarity affine_grid_generator
    hardsigmoid hardswish hardtanh leaky_relu elu celu selu gelu softplus threshold
    layer_norm native_layer_norm group_norm native_group_norm rms_norm _fused_rms_norm
    instance_norm batch_norm native_batch_norm _native_batch_norm_legit
    _native_batch_norm_legit_functional _native_batch_norm_legit_no_training
    upsample_linear1d upsample_bilinear2d upsample_trilinear3d upsample_bicubic2d
    scaled_dot_product_attention _scaled_dot_product_flash_attention_for_cpu
"""


def _addbmm(x: Any, a: Any, b: Any, *, beta: float = 1, alpha: float = 1) -> Any:
    return torch.addmm(x, a.transpose(0, 1).flatten(1), b.flatten(0, 1), beta=beta, alpha=alpha)


def _scaled(x: Any, alpha: float, beside: Any) -> Any:
    return (x.to(torch.result_type(x, beside)) if torch.is_tensor(x) else x) * alpha


def _add(op: Decomposition, a: Any, b: Any, alpha: float = 1) -> Any:
    return NotImplemented if alpha == 1 else op(a, _scaled(b, alpha, a))


def _subtract_from(a: Any, b: Any, alpha: float = 1) -> Any:
    return NotImplemented if alpha == 1 else _scaled(a, -alpha, b) + b


def _power(base: Any, x: Any) -> Any:
    return x.new_full((), base) ** x if isinstance(base, float) else NotImplemented


def _logarithm(base: int, x: Any) -> Any:
    return x.log() / math.log(base)


def _arange(start: Any, end: Any, step: Any = 1, **options: Any) -> Any:
    if not any(isinstance(number, float) for number in (start, end, step)):
        return NotImplemented
    return start + step * torch.arange(math.ceil((end - start) / step), **options)


def _var_mean(
    x: Any, dim: Sequence[int] | None = None, correction: float | None = None, keepdim: bool = False
) -> tuple[Any, Any]:
    dim = list(dim or range(x.ndim))
    squares = (x - x.mean(dim, keepdim=True)).square().sum(dim, keepdim)
    count = math.prod(x.shape[axis] for axis in dim) if x.ndim else 1
    freedom = squares.new_full((), count) - (1 if correction is None else correction)
    return squares / freedom.clamp(min=0), x.mean(dim, keepdim)


def _var(*args: Any, **kwargs: Any) -> Any:
    return _var_mean(*args, **kwargs)[0]


def is_double(x: Any) -> bool:
    """Of a tensor or a type."""
    return getattr(x, "dtype", x) is torch.float64


def _if_doubles(decomposition: Decomposition, *args: Any, **kwargs: Any) -> Any:
    given = torch.utils._pytree.tree_leaves((args, kwargs))
    return decomposition(*args, **kwargs) if any(map(is_double, given)) else NotImplemented


def decompositions() -> dict[Any, Decomposition]:
    """Each leaves an op on other types as it is."""
    aten, composite = torch.ops.aten, torch.export.default_decompositions()
    packets = [getattr(aten, name) for name in _OPS.split()]
    overloads = [getattr(packet, name) for packet in packets for name in packet.overloads()]
    table: dict[Any, Decomposition] = {
        **torch._decomp.get_decompositions(packets),
        **{op: composite[op] for op in overloads if op in composite},
        aten.addbmm.default: _addbmm,
        **{op: partial(_add, torch.add) for op in (aten.add.Tensor, aten.add.Scalar)},
        **{op: partial(_add, torch.sub) for op in (aten.sub.Tensor, aten.sub.Scalar)},
        aten.rsub.Tensor: _subtract_from,
        aten.rsub.Scalar: _subtract_from,
        aten.pow.Scalar: _power,
        aten.log2.default: partial(_logarithm, 2),
        aten.log10.default: partial(_logarithm, 10),
        aten.arange.start: _arange,
        aten.arange.start_step: _arange,
        aten.var.correction: _var,
        aten.var_mean.correction: _var_mean,
    }
    return {op: partial(_if_doubles, decomposition) for op, decomposition in table.items()}
