"""Notes which weights `precision` must leave alone: those of the nodes that the user names.

    module {
    ---
    module attributes {nn.float_weights = ["lm_head.weight"]} {

The note is on weights, since later steps merge and split the ops that read them.
"""

from __future__ import annotations

from dataclasses import dataclass
from fnmatch import fnmatchcase

from xdsl.context import Context
from xdsl.dialects.builtin import ArrayAttr, ModuleOp, NameLoc, StringAttr
from xdsl.passes import ModulePass
from xdsl.utils.hints import isa

from tenfold.dialects import nn
from tenfold.dialects.nn.constants import Recipe, Stored
from tenfold.errors import InputError
from tenfold.ir.locations import places

_KEPT = "nn.float_weights"


def _keys(value: nn.Value) -> set[str]:
    recipe = nn.recipe_of(value)
    return {part.key for part in recipe.walk() if isinstance(part, Stored)} if recipe else set()


def roundable(weight: nn.Value) -> Recipe | None:
    """The recipe of a constant that may be rounded."""
    module = weight.owner.get_toplevel_object()
    kept = module.attributes.get(_KEPT) if isinstance(module, ModuleOp) else None
    is_kept = isa(kept, ArrayAttr) and any(StringAttr(key) in kept.data for key in _keys(weight))
    return None if is_kept else nn.recipe_of(weight)


@dataclass(frozen=True)
class KeepFloat(ModulePass):
    """Keeps the weights of nodes in float. A name may be a weight's too, and may have * and ? in it."""

    name = "keep-float"
    keep_float: tuple[str, ...] = ()

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        keys: dict[str, set[str]] = {}
        """Those that each name stands for."""
        for user in (each for each in op.walk() if isinstance(each, nn.Op)):
            read = set[str]().union(*map(_keys, user.tensors))
            keys |= {key: {key} for key in read}
            for place in places(user.location):
                if isinstance(place, NameLoc):
                    keys.setdefault(place.desc.data, set()).update(read)
        kept = set[str]()
        for pattern in self.keep_float:
            found = [keys[name] for name in keys if name == pattern or fnmatchcase(name, pattern)]
            if not found:
                notes = ["tenfold check --precision names the nodes that lose most"]
                raise InputError(f"no node or weight has the name '{pattern}'", notes=notes)
            kept.update(*found)
        op.attributes[_KEPT] = ArrayAttr(map(StringAttr, sorted(kept)))
