"""Checks the arguments of the public functions."""

from collections.abc import Iterable
from numbers import Integral
from os import urandom
from typing import Any, Literal, get_args

from tenfold.errors import InputError

Goal = Literal["speed", "size"]
Precision = Literal["model", "float", "half", "int8", "int4"]


def check_choice(option: str, value: object, choices: Any) -> None:
    if value not in get_args(choices):
        raise InputError(f"{option} must be one of {', '.join(get_args(choices))}, not {value!r}")


def check_type(option: str, value: object, kind: Any, words: str) -> None:
    if not isinstance(value, kind):
        raise InputError(f"{option} must be {words}, not {value!r}")


def checked_integer(option: str, value: object, low: int, high: int) -> int:
    if not isinstance(value, Integral) or not low <= int(value) <= high:
        raise InputError(f"{option} must be an integer from {low} to {high}, not {value!r}")
    return int(value)


def checked_seed(seed: object) -> int:
    """None stands for a new one."""
    return (
        int.from_bytes(urandom(8)) if seed is None else checked_integer("seed", seed, 0, 2**64 - 1)
    )


def listed(names: Iterable[str] | None) -> list[str]:
    return [names] if isinstance(names, str) and names else list(names or ())
