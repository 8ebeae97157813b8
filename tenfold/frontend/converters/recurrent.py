"""Recurrent networks. Inputs are projected for all steps at once, and the rest is an nn.scan."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from tenfold.dialects import nn
from tenfold.dialects.nn import Value
from tenfold.frontend.builder import NodeBuilder
from tenfold.frontend.converters.activations import Activation, named_activation
from tenfold.frontend.converters.quantized import quantize_dynamically
from tenfold.frontend.converters.scans import scan
from tenfold.frontend.registry import MICROSOFT, call_checked, converter
from tenfold.ir.dtypes import I64
from tenfold.shapes import dims
from tenfold.shapes.facts import equal


@dataclass
class _RecurrentCell:
    """One direction's recurrent parameters. A step maps its projected input and states to states."""

    weights: Value
    bias: Value | None
    peepholes: Value | None
    activations: Sequence[Activation]
    clip: float | None
    variant: bool
    """`linear_before_reset` of a GRU, or `input_forget` of an LSTM."""
    rounded: Callable[[NodeBuilder, Value], Value]
    """What a product sees of its left operand."""

    def __post_init__(self) -> None:
        self.size = self.weights.type.shape[0]

    def gate(self, b: NodeBuilder, x: Value, first: int, count: int = 1) -> Value:
        return b.slice(x, x.type.rank - 1, self.size * first, self.size * count)

    def recur(self, b: NodeBuilder, h: Value, first: int, count: int) -> Value:
        bias = self.bias and self.gate(b, self.bias, first, count)
        return b(nn.MatMul(self.rounded(b, h), self.gate(b, self.weights, first, count), bias))

    def activate(self, b: NodeBuilder, which: int, x: Value) -> Value:
        x = x if self.clip is None else b.min(b.max(x, -self.clip), self.clip)
        return self.activations[which](b, x)

    def rnn(self, b: NodeBuilder, x: Value, h: Value) -> list[Value]:
        return [self.activate(b, 0, b.add(x, self.recur(b, h, 0, 1)))]

    def gru(self, b: NodeBuilder, x: Value, h: Value) -> list[Value]:
        recurred = self.recur(b, h, 0, 3 if self.variant else 2)
        update, reset = (
            self.activate(b, 0, b.add(self.gate(b, x, i), self.gate(b, recurred, i)))
            for i in (0, 1)
        )
        if self.variant:
            memory = b.mul(reset, self.gate(b, recurred, 2))
        else:
            memory = self.recur(b, b.mul(reset, h), 2, 1)
        fresh = self.activate(b, 1, b.add(self.gate(b, x, 2), memory))
        return [b.add(b.mul(b.sub(1, update), fresh), b.mul(update, h))]

    def lstm(self, b: NodeBuilder, x: Value, h: Value, c: Value) -> list[Value]:
        gates = b.add(x, self.recur(b, h, 0, 4))

        def opening(i: int, cell: Value) -> Value:
            gate = self.gate(b, gates, i)
            if self.peepholes is not None:
                gate = b.add(gate, b.mul(self.gate(b, self.peepholes, i), cell))
            return self.activate(b, 0, gate)

        admit = opening(0, c)
        keep = b.sub(1, admit) if self.variant else opening(2, c)
        c = b.add(b.mul(keep, c), b.mul(admit, self.activate(b, 1, self.gate(b, gates, 3))))
        return [b.mul(opening(1, c), self.activations[2](b, c)), c]


_KINDS: dict[str, tuple[Callable[..., list[Value]], list[str]]] = {
    "RNN": (_RecurrentCell.rnn, ["Tanh"]),
    "GRU": (_RecurrentCell.gru, ["Sigmoid", "Tanh"]),
    "LSTM": (_RecurrentCell.lstm, ["Sigmoid", "Tanh", "Tanh"]),
}


def _as_it_is(b: NodeBuilder, x: Value) -> Value:
    return x


def _as_bytes(b: NodeBuilder, x: Value) -> Value:
    return b(nn.Dequantize(*quantize_dynamically(b, x)))


@converter(*_KINDS, since=7)
def recurrent(
    b: NodeBuilder,
    x: Value,
    w: Value,
    r: Value,
    biases: Value | None = None,
    lengths: Value | None = None,
    initial_h: Value | None = None,
    initial_c: Value | None = None,
    peepholes: Value | None = None,
    *,
    direction: str = "forward",
    layout: int = 0,
    hidden_size: int | None = None,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    linear_before_reset: int = 0,
    input_forget: int = 0,
) -> list[Value]:
    passes = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}.get(
        direction, []
    )
    b.expect(passes, f"'{direction}' is not a direction")
    b.require(equal(w.type.shape[0], len(passes)), "the weights do not suit the direction")
    kind = b.op_type.removeprefix("DynamicQuantize")
    rounded = _as_it_is if kind == b.op_type else _as_bytes
    size, (step, defaults) = r.type.shape[2], _KINDS[kind]
    b.require(equal(size, hidden_size or size), "the weights do not suit the hidden size")
    alphas, betas = iter(activation_alpha), iter(activation_beta)
    functions = [named_activation(name, alphas, betas) for name in activations or defaults * 2]
    dtype, x = x.type.dtype, b.widen(b.move_axis(x, layout, 0))
    initial = [initial_h, initial_c] if kind == "LSTM" else [initial_h]
    x, results = rounded(b, x), list[Sequence[Value]]()

    def part(value: Value, number: int, axis: int = 0) -> Value:
        return b.widen(b.pick(value, axis, number))

    for i, backwards in enumerate(passes):
        both = biases and b.reshape(part(biases, i), (2, w.type.shape[1]))
        projected = b(nn.MatMul(x, b.transpose(part(w, i), (1, 0)), both and part(both, 0)))
        cell = _RecurrentCell(
            b.transpose(part(r, i), (1, 0)),
            both and part(both, 1),
            peepholes and part(peepholes, i),
            functions[i * len(defaults) :],
            clip,
            bool(linear_before_reset or input_forget),
            rounded,
        )
        shape = x.type.shape[1], size
        states = [part(s, i, layout) if s else b.full(shape, 0, x.type.dtype) for s in initial]
        for state in states:
            b.require(equal(state.type.shape[0], shape[0]), "a state and the input differ in batch")
        results.append(_run(b, partial(step, cell), projected, states, lengths, backwards))
    *last, steps = (b.cast(b.stack(values, 0), dtype) for values in zip(*results, strict=True))
    steps = b.transpose(steps, (2, 1, 0, 3) if layout else (1, 0, 2, 3))
    return [steps, *(b.move_axis(state, 0, layout) for state in last)]


@converter("DynamicQuantizeLSTM", domain=MICROSOFT)
def quantized_lstm(b: NodeBuilder, *inputs: Value | None, **attributes: Any) -> list[Value]:
    """Its weights are transposed bytes. The input is rounded as a whole, and each step's state."""
    b.expect(len(inputs) == 12, "DynamicQuantizeLSTM takes 12 inputs")
    x, w, r, w_scale, w_zero, r_scale, r_zero = b.tensors([*inputs[:3], *inputs[8:]])

    def floats(data: Value, *parameters: Value) -> Value:
        scale, zero = (
            b.reshape(p, (p.type.shape[0], 1, dims.product(p.type.shape[1:]))) for p in parameters
        )
        return b.transpose(b.lazy(nn.Dequantize(data, scale, zero)), (0, 2, 1))

    weights = floats(w, w_scale, w_zero), floats(r, r_scale, r_zero)
    return call_checked(recurrent, (b, x, *weights, *inputs[3:8]), attributes)


def _run(
    b: NodeBuilder,
    step: Callable[..., list[Value]],
    projected: Value,
    states: Sequence[Value],
    lengths: Value | None,
    backwards: bool,
) -> Sequence[Value]:
    """The last states, and the output at each time. Past its length a sequence stands still."""
    count = projected.type.shape[0]
    lengths = lengths and b.unsqueeze(b.cast(lengths, I64), 1)

    def body(b: NodeBuilder, iteration: Value, now: Sequence[Value]) -> Sequence[Value]:
        time = b.sub(b.scalar(count - 1), iteration) if backwards else iteration
        new = step(b, b.take(projected, time), *now)
        if lengths is None:
            return [*new, new[0]]
        live = b.less(time, lengths)
        return [
            *(b.where(live, *pair) for pair in zip(new, now, strict=True)),
            b.where(live, new[0], 0),
        ]

    *last, outputs = scan(b, states, count, body)
    if lengths is not None:
        last = [b.where(b.less(0, lengths), state, 0) for state in last]
    return [*last, b.flip(outputs, 0) if backwards else outputs]
