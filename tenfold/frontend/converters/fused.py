"""The convolutions and products that onnxruntime's optimizer writes. They are taken apart again."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tenfold.dialects.nn import Value
from tenfold.frontend.builder import NodeBuilder
from tenfold.frontend.converters.activations import named_activation
from tenfold.frontend.converters.arithmetic import gelu
from tenfold.frontend.converters.convolutions import conv
from tenfold.frontend.converters.linear import gemm, matmul
from tenfold.frontend.registry import MICROSOFT, call_checked, converter


@converter("FusedConv", domain=MICROSOFT)
def fused_conv(
    b: NodeBuilder,
    x: Value,
    w: Value,
    bias: Value | None = None,
    addend: Value | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **geometry: Any,
) -> Value:
    y, parameters = conv(b, x, w, bias, **geometry), iter(activation_params)
    y = b.add(y, addend) if addend else y
    return named_activation(activation, parameters, parameters)(b, y) if activation else y


@converter("FusedGemm", domain=MICROSOFT)
def fused_gemm(
    b: NodeBuilder,
    *inputs: Value,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    **attributes: Any,
) -> Value:
    y = call_checked(gemm, (b, *inputs), attributes)
    alphas = (alpha for alpha in [activation_alpha] if alpha is not None)
    betas = (beta for beta in [activation_beta, activation_gamma] if beta is not None)
    return named_activation(activation, alphas, betas)(b, y) if activation else y


@converter("GemmFastGelu", domain=MICROSOFT)
def product_and_gelu(b: NodeBuilder, x: Value, w: Value, bias: Value | None = None) -> Value:
    return gelu(b, matmul(b, x, w, bias), approximate="tanh")


@converter("FusedMatMul", "TransposeMatMul", domain=MICROSOFT)
def fused_matmul(
    b: NodeBuilder,
    x: Value,
    y: Value,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    def operand(value: Value, has_rows_first: int, is_transposed: int) -> Value:
        last = value.type.rank - 1
        value = b.move_axis(value, 0, last - 1) if has_rows_first and last > 1 else value
        return b.move_axis(value, last, last - 1) if is_transposed and last > 0 else value

    first, second = operand(x, transBatchA, transA), operand(y, transBatchB, transB)
    if alpha == 1:
        return matmul(b, first, second)
    return b.cast(b.mul(matmul(b, b.widen(first), b.widen(second)), alpha), x.type.dtype)
