"""Passes tensors between PyTorch and a model. Results get the types, strides and aliases of eager mode."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from tenfold.compiler.torch_packages import torch
from tenfold.errors import UnsupportedError
from tenfold.ir.dtypes import BF16, I16
from tenfold.runtime.devices import DeviceArray


def as_real(x: Any) -> Any:
    """ONNX has a complex number as two floats on a last axis."""
    return torch.view_as_real(x) if x.is_complex() else x


def to_array(x: Any) -> Any:
    """Without a copy, where that can be. A tensor on a GPU stays as it is, for DLPack."""
    x = as_real(x.detach().resolve_conj().resolve_neg())
    if x.is_cuda:
        return x.contiguous()
    return x.view(torch.int16).numpy().view(BF16) if x.dtype == torch.bfloat16 else x.numpy()


def _to_tensor(array: Any) -> Any:
    if isinstance(array, DeviceArray):
        return torch.from_dlpack(array)
    if array.dtype == BF16:
        return torch.from_numpy(array.view(I16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def traced_inputs(graph: Any) -> list[Any]:
    """What tracing saw for each: a fake tensor, or a number that may be symbolic."""
    return [node.meta.get("val") for node in graph.graph.nodes if node.op == "placeholder"]


def symbol_of(size: Any) -> Any:
    """The SymPy expression of a symbolic number, and else the number itself."""
    return size.node.expr if hasattr(size, "node") else size


def _evaluated(size: Any, symbols: Mapping[Any, Any]) -> Any:
    """None if it has an unknown symbol."""
    if not hasattr(size, "node"):
        return size
    value = symbols.get(expression := symbol_of(size))
    value = expression.xreplace(symbols) if value is None else value
    return None if getattr(value, "free_symbols", None) else size.node.pytype(value)


class Results:
    """What a pure graph returns."""

    def __init__(self, graph: Any) -> None:
        self._inputs = traced_inputs(graph)
        returned = graph.graph.output_node().args[0]
        self._traced = [y.meta["val"] if isinstance(y, torch.fx.Node) else y for y in returned]
        tensors = {n: y for n, y in enumerate(self._traced) if isinstance(y, torch.Tensor)}
        given = {symbol_of(x) for x in self._inputs if hasattr(x, "node")}
        self.computed = [
            n
            for n, y in enumerate(self._traced)
            if n in tensors or (hasattr(y, "node") and not symbol_of(y).free_symbols <= given)
        ]
        """The positions of those that the model gives. The others follow from the inputs' sizes."""
        self._storages = {n: y.untyped_storage()._cdata for n, y in tensors.items()}
        users = Counter(self._storages.values())
        self._placed = [
            n for n, y in tensors.items() if users[self._storages[n]] > 1 or not _is_row_major(y)
        ]

    def of(self, arrays: Sequence[Any], arguments: Sequence[Any]) -> list[Any]:
        pairs = zip(self._inputs, arguments, strict=True)
        symbols = {symbol_of(x): value for x, value in pairs if hasattr(x, "node")}
        computed = dict(zip(self.computed, arrays, strict=True))
        results = [
            self._converted(computed[n], y, symbols) if n in computed else _evaluated(y, symbols)
            for n, y in enumerate(self._traced)
        ]
        storages: dict[int, Any] = {}
        for n in self._placed:
            y, traced = results[n], self._traced[n]
            offset, *strides = (
                _evaluated(s, symbols) for s in (traced.storage_offset(), *traced.stride())
            )
            if None in (offset, *strides):
                raise UnsupportedError("the strides of a result depend on data")
            storage = storages.setdefault(self._storages[n], y.new_empty(0).untyped_storage())
            results[n] = y.new_empty(0).set_(storage, offset, y.shape, strides)  # This enlarges it.
            once = tuple(slice(None) if stride else slice(1) for stride in strides)
            results[n][once].copy_(y[once])
        return results

    def _converted(self, array: Any, traced: Any, symbols: dict[Any, Any]) -> Any:
        """It adds the sizes that depend on data to the `symbols`."""
        y = _to_tensor(array)
        if not isinstance(traced, torch.Tensor):
            return traced.node.pytype(y.item())
        y = torch.complex(*y.unbind(-1)) if traced.is_complex() else y
        sizes = [_evaluated(size, symbols) for size in traced.shape]
        if len(sizes) != y.ndim or any(
            n not in (None, m) for n, m in zip(sizes, y.shape, strict=True)
        ):
            message = f"PyTorch's exporter gives a result the shape {list(y.shape)}, not {sizes}"
            raise UnsupportedError(message)
        if None in sizes:
            symbols |= {
                symbol_of(s): n
                for s, n in zip(traced.shape, y.shape, strict=True)
                if hasattr(s, "node")
            }
        return y.to(traced.device, traced.dtype)


def _is_row_major(traced: Any) -> bool:
    """Whatever the symbols are. Asking PyTorch would add guards on them."""
    step = 1
    for size, stride in zip(reversed(traced.shape), reversed(traced.stride()), strict=True):
        if symbol_of(stride) != step:
            return False
        step *= symbol_of(size)
    return symbol_of(traced.storage_offset()) == 0
