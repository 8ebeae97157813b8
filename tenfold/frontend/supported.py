"""Decides, before any op is built, whether a model's ops are known and not too many."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import onnx
from onnx import ModelProto, NodeProto

import tenfold.frontend.converters  # noqa: F401  # pyright: ignore[reportUnusedImport]
from tenfold.errors import ModelError, UnsupportedError
from tenfold.frontend.graphs import all_nodes, domain_of, functions_of, label, opsets_of
from tenfold.frontend.registry import find_converter
from tenfold.frontend.schemas import NEWEST_OPSET, find_schema

MOST_NODES = 1_000_000
"""How many nodes a model may have, with those of a function counted at each call."""

DEEPEST_NESTING = 64
"""How deeply functions and subgraphs may nest."""


def is_supported(domain: str, op: str, opset: int) -> bool:
    if find_converter(domain, op, opset):
        return True
    schema = find_schema(domain, op, opset)
    return schema is not None and schema.has_body and "tensor" in schema.kinds(0)


def expect_supported(model: ModelProto, nodes: Sequence[NodeProto]) -> None:
    """Raises unless `nodes`, the wanted ones of the model's graph, can all be imported."""
    functions, sizes = functions_of(model), dict[tuple[str, str, str], int]()
    missing: dict[str, list[str]] = {}

    def count(nodes: Sequence[NodeProto], opsets: Mapping[str, int], depth: int) -> int:
        """The number of nodes once local functions are inlined. Notes the unsupported ones."""
        if depth > DEEPEST_NESTING:
            raise UnsupportedError(f"functions recurse, or nest more than {DEEPEST_NESTING} deep")
        total = 0
        for node in all_nodes(nodes):
            key = domain, op, _ = domain_of(node.domain), node.op_type, node.overload
            if not domain:
                _expect_known(opsets.get(domain))
            if (function := functions.get(key)) is not None:
                if key not in sizes:
                    sizes[key] = count(function.node, {**opsets, **opsets_of(function)}, depth + 1)
            elif not is_supported(domain, op, opsets.get(domain, 1)):
                missing.setdefault(f"{domain}.{op}" if domain else str(op), []).append(label(node))
            total += 1 + sizes.get(key, 0)
        return total

    if count(nodes, opsets_of(model), 0) > MOST_NODES:
        raise UnsupportedError(f"the model has more than {MOST_NODES:,} nodes")
    if missing:
        notes = [
            f"{op} is used by node '{users[0]}'" + f" and {len(users) - 1} more" * (len(users) > 1)
            for op, users in sorted(missing.items())
        ]
        if any(op.startswith("com.microsoft.nchwc.") for op in missing):
            message = "onnxruntime saved this model for one processor, with ops in its layout nchwc"
            advice = "use the original model, or save it with the level ORT_ENABLE_EXTENDED"
            raise UnsupportedError(message, notes=[advice])
        raise UnsupportedError(f"unsupported ops: {', '.join(sorted(missing))}", notes=notes)


def _expect_known(opset: int | None) -> None:
    if opset is None:
        raise ModelError("the model does not say which opset it uses")
    if opset > NEWEST_OPSET:
        message = f"opset {opset} is newer than the newest that is supported, {NEWEST_OPSET}"
        raise UnsupportedError(message)
    if opset > (known := onnx.defs.onnx_opset_version()):
        message = f"opset {opset} needs a newer onnx package: {onnx.__version__} ends at {known}"
        raise UnsupportedError(message)
