"""Activations that a node names in an attribute."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial

from tenfold.dialects import nn
from tenfold.dialects.nn import Value
from tenfold.errors import ModelError
from tenfold.frontend.builder import NodeBuilder
from tenfold.frontend.converters.arithmetic import hard_sigmoid, leaky_relu

Activation = Callable[[NodeBuilder, Value], Value]

_PLAIN = {"relu": nn.Relu, "tanh": nn.Tanh, "sigmoid": nn.Sigmoid, "softplus": nn.Softplus}


def named_activation(name: str, alphas: Iterator[float], betas: Iterator[float]) -> Activation:
    """A function that has an alpha or a beta takes the next of those given."""
    match name := name.lower():
        case _ if name in _PLAIN:
            return lambda b, x: b(_PLAIN[name](x))
        case "softsign":
            return lambda b, x: b.div(x, b.add(b(nn.Abs(x)), 1))
        case "leakyrelu":
            return partial(leaky_relu, alpha=next(alphas, 0.01))
        case "hardsigmoid":
            return partial(hard_sigmoid, alpha=next(alphas, 0.2), beta=next(betas, 0.5))
        case "thresholdedrelu":
            alpha = next(alphas, 1)
            return lambda b, x: b.where(b.less_equal(alpha, x), x, 0)
        case "elu":
            alpha = next(alphas, 1)
            return lambda b, x: b.where(b.less(x, 0), b.mul(b(nn.Expm1(x)), alpha), x)
        case "affine":
            alpha, beta = next(alphas, 1), next(betas, 0)
            return lambda b, x: b.add(b.mul(x, alpha), beta)
        case "scaledtanh":
            alpha, beta = next(alphas, 1), next(betas, 1)
            return lambda b, x: b.mul(b(nn.Tanh(b.mul(x, beta))), alpha)
        case "clip":
            low, high = next(alphas, -math.inf), next(betas, math.inf)
            return lambda b, x: b.min(b.max(x, low), high)
        case "hardswish":
            return lambda b, x: b.mul(x, hard_sigmoid(b, x, alpha=1 / 6))
        case "selu":
            elu = named_activation("elu", iter([next(alphas, 1.67326319)]), betas)
            gamma = next(betas, 1.05070102)
            return lambda b, x: b.mul(elu(b, x), gamma)
        case _:
            raise ModelError(f"'{name}' is not an activation")
