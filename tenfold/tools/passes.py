"""Names passes, reads pipelines, and applies them."""

from __future__ import annotations

import dataclasses
import inspect

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.utils.arg_spec import parse_pipeline
from xdsl.utils.exceptions import ArgSpecParseError

import tenfold.linalg  # pyright: ignore[reportUnusedImport]
import tenfold.lowering  # noqa: F401  # pyright: ignore[reportUnusedImport]
from tenfold.dialects.text import new_context, verify_module
from tenfold.errors import InputError, ModelError
from tenfold.targets import parts
from tenfold.tools.diagnostics import suggestion
from tenfold.transforms import PASSES

parts(
    "toolchain"
)  # Importing a machine's folder names its passes, and this is its lightest module.


def parse_passes(text: str, **defaults: object) -> list[ModulePass]:
    """Reads a pipeline such as `optimize,lower{target=generic}`.

    A pass gets those of `defaults` that it has as options, unless the text gives them.
    """
    passes: list[ModulePass] = []
    try:
        for spec in parse_pipeline(text):
            if spec.name not in PASSES:
                message = f"there is no pass '{spec.name}'{suggestion(spec.name, PASSES)}"
                raise InputError(message, notes=["tenfold-opt --list-passes shows them all"])
            if passes and is_export(passes[-1]):
                raise InputError(
                    f"'{spec.name}' cannot follow '{passes[-1].name}', which is an export"
                )
            kind = PASSES[spec.name]()
            try:
                names = {field.name for field in dataclasses.fields(kind)} - spec.parameters.keys()
                given = {name: value for name, value in defaults.items() if name in names}
                passes.append(dataclasses.replace(kind.from_spec(spec), **given))
            except ValueError as error:
                notes = [f"its options are: {', '.join(options(kind)) or 'none'}"]
                raise InputError(str(error), f"pass '{spec.name}'", notes) from None
    except ArgSpecParseError as error:
        raise InputError(str(error).rstrip()) from None
    return passes


def is_export(stage: ModulePass) -> bool:
    """Whether a pass leaves Tenfold's dialects for those of another compiler."""
    return getattr(stage, "is_export", False)


def options(kind: type[ModulePass]) -> list[str]:
    """Each option as it is written in a pipeline, with its default."""

    def show(default: object) -> str:
        if isinstance(default, bool):
            return str(default).lower()
        return "..." if default in (dataclasses.MISSING, None, ()) else str(default)

    return [f"{f.name.replace('_', '-')}={show(f.default)}" for f in dataclasses.fields(kind)]


def summary(documented: object) -> str:
    """The first paragraph of a docstring, on one line."""
    return " ".join(inspect.cleandoc(documented.__doc__ or "").split("\n\n")[0].split())


def apply(stage: ModulePass, module: ModuleOp) -> None:
    stage.apply(new_context(), module)


def verify_after(stage: ModulePass, module: ModuleOp) -> None:
    if is_export(stage):
        return module.verify()
    try:
        verify_module(module)
    except ModelError as error:
        error.notes.append(f"the pass '{stage.name}' left the IR like this")
        raise
