"""Names passes, reads pipelines, and applies them."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable

from xdsl.passes import ModulePass
from xdsl.transforms import get_all_passes
from xdsl.utils.arg_spec import parse_pipeline
from xdsl.utils.exceptions import ArgSpecParseError

import tenfold.linalg  # pyright: ignore[reportUnusedImport]
import tenfold.lowering  # noqa: F401  # pyright: ignore[reportUnusedImport]
from tenfold.errors import InputError
from tenfold.targets import parts
from tenfold.tools.diagnostics import suggestion
from tenfold.transforms import PASSES

parts(
    "toolchain"
)  # Importing a machine's folder names its passes, and this is its lightest module.


def xdsl_passes(prefix: str) -> dict[str, Callable[[], type[ModulePass]]]:
    """xDSL's own. Those that have the name of one of ours get the prefix."""
    return {prefix * (name in PASSES) + name: load for name, load in get_all_passes().items()}


def parse_passes(text: str, **defaults: object) -> list[ModulePass]:
    """Reads a pipeline such as `optimize,lower{target=generic}`.

    A pass gets those of `defaults` that it has as options, unless the text gives them.
    """
    passes: list[ModulePass] = []
    try:
        for spec in parse_pipeline(text):
            export = next(filter(is_export, passes), None)
            known = xdsl_passes("") if export else {**xdsl_passes("xdsl-"), **PASSES}
            if export and spec.name in PASSES and spec.name not in known:
                raise InputError(f"'{spec.name}' cannot follow '{export.name}', which is an export")
            if spec.name not in known:
                message = f"there is no pass '{spec.name}'{suggestion(spec.name, known)}"
                raise InputError(message, notes=["tenfold-opt --list-passes shows them all"])
            kind = known[spec.name]()
            try:
                names = {field.name for field in dataclasses.fields(kind)} - spec.parameters.keys()
                given = {name: value for name, value in defaults.items() if name in names}
                passes.append(
                    dataclasses.replace(
                        kind.from_spec(dataclasses.replace(spec, name=kind.name)), **given
                    )
                )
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
        return "..." if default in (dataclasses.MISSING, None, (), "") else str(default)

    return [f"{f.name.replace('_', '-')}={show(f.default)}" for f in dataclasses.fields(kind)]


def summary(documented: object) -> str:
    """The first paragraph of a docstring, on one line."""
    return " ".join(inspect.cleandoc(documented.__doc__ or "").split("\n\n")[0].split())
