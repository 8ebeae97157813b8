"""The structure of ONNX graphs: their nesting, and the order of their nodes."""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Iterator, Sequence

from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, ValueInfoProto

from tenfold.errors import ModelError
from tenfold.ir.weights.onnx_file import initializers


def domain_of(name: str) -> str:
    return "" if name == "ai.onnx" else name


def opsets_of(owner: ModelProto | FunctionProto) -> dict[str, int]:
    return {domain_of(entry.domain): entry.version for entry in owner.opset_import}


def functions_of(model: ModelProto) -> dict[tuple[str, str, str], FunctionProto]:
    """The local functions, by domain, name and overload."""
    return {(domain_of(f.domain), f.name, f.overload): f for f in model.functions}


def declared_shape(value: ValueInfoProto) -> tuple[int | str, ...] | None:
    """Each size as a number or a name, which may be empty. None if not even the rank is declared."""
    if not (tensor := value.type.tensor_type).HasField("shape"):
        return None
    return tuple(
        n.dim_value if n.HasField("dim_value") and n.dim_value >= 0 else str(n.dim_param)
        for n in tensor.shape.dim
    )


def label(node: NodeProto) -> str:
    """The node's name, or else that of its first output."""
    return str(node.name or next(filter(None, node.output), node.op_type))


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    return (attribute.g for attribute in node.attribute if attribute.HasField("g"))


def all_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from all_nodes(graph.node)


def _reads(node: NodeProto) -> set[str]:
    """The node's inputs, and the outer values that its subgraphs use."""
    names = set(node.input)
    for graph in subgraphs(node):
        used = {output.name for output in graph.output}.union(*map(_reads, graph.node))
        own = {x.name for x in graph.input} | {name for name, _ in initializers(graph)}
        names |= used - own.union(*(inner.output for inner in graph.node))
    return names


def in_order(nodes: Sequence[NodeProto]) -> list[NodeProto]:
    """The nodes in topological order. Those that are in order already stay so."""
    nodes = list(nodes)
    producers: dict[str, int] = {}
    for number, node in enumerate(nodes):
        for name in filter(None, node.output):
            if producers.setdefault(name, number) != number:
                raise ModelError(f"'{name}' is defined twice", f"node '{label(node)}'")
    awaited = [{producers[name] for name in _reads(node) if name in producers} for node in nodes]
    users: list[list[int]] = [[] for _ in nodes]
    for number, needs in enumerate(awaited):
        for need in needs:
            users[need].append(number)
    ready = [number for number, needs in enumerate(awaited) if not needs]
    ordered: list[NodeProto] = []
    while ready:
        ordered.append(nodes[number := heapq.heappop(ready)])
        for user in users[number]:
            awaited[user].remove(number)
            if not awaited[user]:
                heapq.heappush(ready, user)
    if len(ordered) < len(nodes):
        raise ModelError("the graph has a cycle", f"node '{label(nodes[_on_cycle(awaited)])}'")
    return ordered


def _on_cycle(awaited: Sequence[set[int]]) -> int:
    seen: set[int] = set()
    number = next(number for number, needs in enumerate(awaited) if needs)
    while number not in seen:
        seen.add(number)
        number = min(awaited[number])
    return number


def needed_for(outputs: Iterable[str], nodes: Sequence[NodeProto]) -> list[NodeProto]:
    """The nodes that these values are computed by."""
    needed, kept = set(outputs), list[NodeProto]()
    for node in reversed(in_order(nodes)):
        if not needed.isdisjoint(filter(None, node.output)):
            needed |= _reads(node)
            kept.append(node)
    return kept[::-1]
