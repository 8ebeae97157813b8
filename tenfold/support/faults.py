"""Tells the faults of a plugin's code from those of the model."""

from __future__ import annotations

import traceback

from tenfold.errors import Error, ModelError


def is_from_plugin(code: object) -> bool:
    """Of a class or a function."""
    return not getattr(code, "__module__", "tenfold.").startswith("tenfold.")


def blame_plugin(error: Exception, code: object, what: str, place: str) -> None:
    """If `code` is a plugin's and has crashed, raises an error that gives its line."""
    if isinstance(error, Error) or not is_from_plugin(code):
        return
    lines = [
        f"raised at {frame.f_code.co_filename}:{line}"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__") == code.__module__
    ]
    message = f"{what} failed: {type(error).__name__}: {error}"
    raise ModelError(message, place, lines[-1:]) from error
