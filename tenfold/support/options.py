"""Checks the arguments of the public functions."""

from numbers import Integral
from typing import Any, get_args

from tenfold.errors import InputError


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
