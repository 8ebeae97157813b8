"""Imports the graph of a language model as a step on one sequence.

    input_ids [1, new], and each cache with a length of `past`
      -> the logits of the last token, and each cache with a length of `past + new`

The graph's other inputs, such as the mask and the positions, follow from those two sizes. They
become nodes before the import, so that converters can fold what is computed from them.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import ValueInfoProto, helper, numpy_helper
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp

from tenfold.dialects import nn, text
from tenfold.dialects.nn import function as signature
from tenfold.dialects.nn.op import arguments
from tenfold.dialects.nn.shapes import facts_of, refine_shapes
from tenfold.dialects.nn.state import Carried, set_state
from tenfold.dialects.signature import signature_of
from tenfold.errors import InputError, ModelError, UnsupportedError
from tenfold.frontend.importer import import_model
from tenfold.generation.program import CHUNK, SWITCHES
from tenfold.generation.switches import switches_of
from tenfold.interpreters import reference
from tenfold.ir.dtypes import F32, Array
from tenfold.ir.weights.onnx_file import ModelFile, initializers
from tenfold.ir.weights.onnx_parser import parse_model
from tenfold.shapes import dims
from tenfold.shapes.facts import at_most
from tenfold.support.selection import Selection
from tenfold.transforms.batch_sequences import BatchSequences
from tenfold.transforms.optimize import Optimize

NEW, PAST = "new", "past"
_POSITION, _BRANCH = "/tenfold/position", "use_cache_branch"


def import_decoder(
    path: Path,
    names: Mapping[str, str],
    head_size: int | None,
    sizes: Mapping[str, int],
    sequences: int = 1,
) -> ModuleOp:
    """`names` gives the name of a port by its role. Several `sequences` get one token each."""

    sizes = {**sizes, NEW: 1} if sequences > 1 else sizes

    def imported(windows: Mapping[str, str]) -> tuple[ModuleOp, bool]:
        model = parse_model(path)
        is_merged = any(x.name == _BRANCH for x in model.graph.input)
        try:
            step = _Step(model.graph, names, head_size, windows)
        except (ModelError, UnsupportedError) as error:
            error.place = str(path)
            raise
        module = import_model(ModelFile(model, path), sizes, Selection())
        _return_last_logits(signature.main_function(module), str(path))
        set_state(module, [Carried(*pair) for pair in step.states.items()])
        return module, is_merged

    module, is_merged = imported({})
    if windows := _windows(module):
        module, _ = imported(windows)
    if sequences > 1:
        for step in Optimize(), BatchSequences(sequences):
            step.apply(text.new_context(), module)
    else:
        _note_limits(module, is_merged and NEW not in sizes and not _reads_several(module))
    return module


def _reads_several(module: ModuleOp) -> bool:
    """Whether a call on three tokens is as good as three calls.

    The branch of a merged graph that takes a cache may have been traced on one token, and then
    lacks the causal mask.
    """
    ports = signature_of(module)
    tokens = np.arange(3).astype(ports.inputs[0].dtype)[None] % int(ports.outputs[0].shape[0])

    def outputs(*calls: Array) -> list[Array]:
        firsts = ([n if isinstance(n, int) else 0 for n in p.shape] for p in ports.inputs[1:])
        arrays = [tokens, *map(np.zeros, firsts, (port.dtype for port in ports.inputs[1:]))]
        for call in calls:
            arrays = reference.run(module, [call, *arrays[1:]])
        return [x.astype(F32) for x in arrays]

    try:
        pairs = zip(outputs(tokens), outputs(*tokens.T[:, None]), strict=True)
    except InputError:
        return False
    return all(abs(x - y).max(initial=0) <= 2e-3 * abs(y).max(initial=0) for x, y in pairs)


def _note_limits(module: ModuleOp, is_single: bool) -> None:
    """The metadata tells a `Decoder` which calls would be wrong, and guards refuse them."""
    function = signature.main_function(module)
    switches, block = switches_of(function, NEW, PAST), function.body.block
    notes = {SWITCHES: " ".join(map(str, switches)), CHUNK: "1" * is_single}
    notes = {key: note for key, note in notes.items() if note}
    signature.set_metadata(module, signature.metadata_of(module) | notes)
    assert block.first_op is not None
    b, past = nn.Builder(block.first_op, facts_of(block)), dims.symbol(PAST)
    total = past + (new := arguments(block)[0].type.shape[1])
    if is_single:
        b.require(at_most(new, 1), "this model reads one token in a call")
    for length in switches:
        crossing = dims.minimum(past, dims.minimum(length - past, total + 1 - length))
        reason = f"at {length} tokens this model must read the whole sequence again, in one call"
        b.require(at_most(crossing, 0), reason)


def _windows(module: ModuleOp) -> dict[str, str]:
    """The caches that do not keep every token, each with a symbol for its length."""
    function = signature.main_function(module)
    facts, (ids, *olds) = facts_of(function.body.block), arguments(function.body.block)
    past, names = dims.symbol(PAST), signature.input_names(function)[1:]
    symbols: dict[dims.Dim, str] = {}
    return {
        name: symbols.setdefault(after, f"window{len(symbols)}")
        for name, old, new in zip(names, olds, signature.returned(function)[1:], strict=True)
        for before, after in zip(old.type.shape, new.type.shape, strict=False)
        if before == past and not facts.same(after, past + ids.type.shape[1])
    }


class _Step:
    """Rewrites a graph's inputs and outputs."""

    def __init__(
        self,
        graph: onnx.GraphProto,
        names: Mapping[str, str],
        head_size: int | None,
        windows: Mapping[str, str],
    ) -> None:
        self.graph, self.names, self.head_size = graph, names, head_size
        for node in graph.node:
            # A cache that keeps every token gives the same results, and can be rewound.
            for attribute in node.attribute:
                if attribute.name == "sliding_window_cache":
                    attribute.i = 0
        constants = dict(initializers(graph))
        inputs = {x.name: x for x in graph.input if x.name not in constants}
        outputs = [y.name for y in graph.output]
        self.ids, logits = self._name("input_ids"), self._name("logits")
        self.states = {old: new for old in inputs if (new := self._successor(old)) in outputs}
        if self.ids not in inputs or logits not in outputs or not self.states:
            needs = f"the input '{self.ids}', the output '{logits}' and a cache"
            notes = [f"its inputs are {', '.join(list(inputs)[:8])}"]
            raise ModelError(f"this is not a decoder: one has {needs}", notes=notes)

        batch = [size.dim_param for size in inputs[self.ids].type.tensor_type.shape.dim[:1]]
        kept = [_with_shape(inputs.pop(self.ids), [1, NEW])]
        kept += [self._cache(inputs.pop(n), batch, windows.get(n, PAST)) for n in self.states]
        lengths = {size.dim_param for x in kept for size in x.type.tensor_type.shape.dim}
        # Where no cache is sure to tell the position, an empty tensor does.
        if needs_position := bool(windows) or PAST not in lengths:
            kept.append(helper.make_tensor_value_info(_POSITION, onnx.TensorProto.INT64, [0, PAST]))
        self.past = self._size_of(kept, PAST)
        self.new = self._size_of(kept, NEW)
        self.total = self._node("Add", self.past, self.new)
        if needs_position:
            self.states[_POSITION] = self._ones(0)
        for x in inputs.values():
            cast = helper.make_node("Cast", [self._value(x)], [x.name])
            cast.attribute.append(helper.make_attribute("to", x.type.tensor_type.elem_type))
            graph.node.append(cast)
        del graph.input[:], graph.output[:]
        graph.input.extend(kept)
        graph.output.extend(ValueInfoProto(name=name) for name in (logits, *self.states.values()))

    def _name(self, role: str) -> str:
        return self.names.get(role, role)

    def _successor(self, name: str) -> str | None:
        """The output that would follow an input, were it a cache."""
        for role, pattern in self.names.items():
            match = re.fullmatch(re.escape(pattern).replace("%d", r"(\d+)", 1), name)
            if match and match.groups() and role.startswith("past"):
                return self._name(role.replace("past", "present", 1)).replace("%d", match[1])
        renamed, count = re.subn(r"^past(_key_values?)?", "present", name)
        return renamed if count else None

    def _cache(self, x: ValueInfoProto, batch: Sequence[str], length: str) -> ValueInfoProto:
        """Its sizes that are not fixed are the batch, the length and the size of a head."""
        sizes = x.type.tensor_type.shape.dim
        shape: list[int | str] = [size.dim_value for size in sizes]
        loose = [axis for axis, size in enumerate(sizes) if size.dim_value <= 0]
        if loose and (loose[0] == 0 or sizes[loose[0]].dim_param in filter(None, batch)):
            shape[loose.pop(0)] = 1
        if len(loose) > 1 and self.head_size and loose[-1] == len(shape) - 1:
            shape[loose.pop()] = self.head_size
        if len(loose) > 1:
            raise UnsupportedError(f"cannot tell which axis of '{x.name}' counts the tokens")
        for axis in loose:
            shape[axis] = length
        return _with_shape(x, shape)

    def _size_of(self, inputs: Sequence[ValueInfoProto], symbol: str) -> str:
        name, axis = next(
            (x.name, axis)
            for x in inputs
            for axis, size in enumerate(x.type.tensor_type.shape.dim)
            if size.dim_param == symbol
        )
        return self._node("Gather", self._node("Shape", name), self._constant(axis))

    def _value(self, x: ValueInfoProto) -> str:
        """What an input is for one sequence without padding."""
        leading = [1] * (len(x.type.tensor_type.shape.dim) - 1)
        if x.name == self._name("attention_mask") and leading == [1]:
            return self._ones(1)
        if x.name in (self._name("position_ids"), "cache_position"):
            positions = self._node("Range", self.past, self.total, self._constant(1))
            # A fixed leading axis holds the positions along each axis of an image.
            copies = [max(size.dim_value, 1) for size in x.type.tensor_type.shape.dim[:-1]]
            return self._node("Expand", positions, self._constant([*copies, 1]))
        if x.name in (_BRANCH, "num_logits_to_keep", "logits_to_keep"):
            return self._constant(np.ones([1] * len(x.type.tensor_type.shape.dim)))
        notes = ["tenfold.compile with state= runs a model whose inputs you give yourself"]
        raise UnsupportedError(f"a decoder cannot tell what to feed as '{x.name}'", notes=notes)

    def _ones(self, rows: int) -> str:
        """A matrix with a column for each token, past or new."""
        total = self._node("Reshape", self.total, self._constant([1]))
        shape = self._node("Concat", self._constant([rows]), total, axis=0)
        return self._node("Expand", self._constant(1), shape)

    def _node(self, kind: str, *inputs: str, **attributes: int | onnx.TensorProto) -> str:
        name = f"/tenfold/{kind}.{len(self.graph.node)}"
        node = helper.make_node(kind, inputs, [name], name)
        node.attribute.extend(helper.make_attribute(*pair) for pair in attributes.items())
        self.graph.node.append(node)
        return name

    def _constant(self, value: object) -> str:
        return self._node("Constant", value=numpy_helper.from_array(np.array(value, np.int64)))


def _with_shape(x: ValueInfoProto, shape: Sequence[int | str]) -> ValueInfoProto:
    return helper.make_tensor_value_info(x.name, x.type.tensor_type.elem_type, shape)


def _return_last_logits(function: func.FuncOp, place: str) -> None:
    facts, end = refine_shapes(function), function.body.block.last_op
    assert end is not None
    b, logits = nn.Builder(end, facts), signature.returned(function)[0]
    if logits.type.rank != 3 or logits.type.shape[2].constant is None:
        message = f"the logits must be [batch, tokens, vocabulary], not {list(logits.type.shape)}"
        raise ModelError(message, place)
    _, count, vocabulary = logits.type.shape
    end.operands[0] = b.cast(b.reshape(b.slice(logits, 1, count - 1, 1), [vocabulary]), F32)
    refine_shapes(function)
