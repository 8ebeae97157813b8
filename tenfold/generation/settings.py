"""The settings that shape a text: the model's own, and those of one call, which override them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from math import inf
from numbers import Real
from operator import index
from typing import Any

from tenfold.errors import InputError, ModelError, UnsupportedError
from tenfold.support.options import checked_integer

_NEUTRAL: dict[str, object] = {
    **dict.fromkeys(["num_beams", "guidance_scale", "encoder_repetition_penalty"], 1),
    **dict.fromkeys(["penalty_alpha", "encoder_no_repeat_ngram_size", "token_healing"], 0),
    **dict.fromkeys(["constraints", "force_words_ids", "dola_layers", "watermarking_config"]),
    **dict.fromkeys(["forced_bos_token_id", "forced_eos_token_id"]),
    "exponential_decay_length_penalty": None,
}
"""The settings of transformers that would change the text, and are refused unless they are so."""
_NEUTRAL_IN_SAMPLING = {"typical_p": 1, "epsilon_cutoff": 0, "eta_cutoff": 0, "top_h": None}
_SAMPLING = "top_k", "top_p", "min_p"
_OURS = "presence_penalty", "frequency_penalty"
"""transformers does not read these from a file."""


@dataclass(frozen=True)
class Settings:
    """The names and meanings are those of generation_config.json, and of OpenAI for two penalties."""

    temperature: float = 0
    top_k: int = 0
    top_p: float = 1
    min_p: float = 0
    repetition_penalty: float = 1
    presence_penalty: float = 0
    frequency_penalty: float = 0
    no_repeat_ngram_size: int = 0
    min_length: int = 0
    min_new_tokens: int = 0
    sequence_bias: Sequence[tuple[list[int], float]] = ()
    bad_words_ids: Sequence[list[int]] = ()
    suppress_tokens: Sequence[int] = ()
    begin_suppress_tokens: Sequence[int] = ()
    stop_strings: Sequence[str] = ()

    @staticmethod
    def of(config: Mapping[str, Any], place: str, **given: object) -> Settings:
        """`config` is the model's, from the file at `place`. What is `given` as None is left to it."""
        chosen = {k: _checked(k, v) for k, v in given.items() if v is not None}
        draws = bool(chosen.get("temperature") and config.get("do_sample"))
        for name, neutral in (_NEUTRAL | (_NEUTRAL_IN_SAMPLING if draws else {})).items():
            if config.get(name) not in (None, neutral):
                message = f"the setting {name} is not supported, and would change the text"
                raise UnsupportedError(message, place, ["remove it from this file to do without"])
        ignored = {*chosen, *_OURS, "temperature", *(() if draws else _SAMPLING)}
        for name in (each.name for each in fields(Settings)):
            if name not in ignored and config.get(name) is not None:
                try:
                    chosen[name] = _checked(name, config[name])
                except InputError as error:
                    raise ModelError(error.message, place) from None
        return Settings(**chosen)


_RANGES: dict[str, tuple[Callable[[float], bool], str]] = {
    "temperature": (lambda x: 0 <= x < inf, "a number that is 0 or more"),
    "top_p": (lambda x: 0 < x <= 1, "above 0 and at most 1"),
    "min_p": (lambda x: 0 <= x <= 1, "from 0 to 1"),
    "repetition_penalty": (lambda x: 0 < x < inf, "a number above 0"),
    **dict.fromkeys(_OURS, (lambda x: abs(x) < inf, "a number")),
}


def _checked(name: str, value: Any) -> Any:
    if name in _RANGES:
        holds, expected = _RANGES[name]
        if not (isinstance(value, Real) and holds(float(value))):
            raise InputError(f"{name} must be {expected}, not {value!r}")
        return float(value)
    try:
        match name:
            case "sequence_bias":
                return [(_tokens(tokens), float(bias)) for tokens, bias in value]
            case "bad_words_ids":
                return [*map(_tokens, value)]
            case "suppress_tokens" | "begin_suppress_tokens":
                return [*map(index, value)]
            case "stop_strings":
                return checked_stops(name, value)
            case _:
                return checked_integer(name, value, 0, 2**63)
    except (TypeError, ValueError):
        raise InputError(f"{name} cannot be {value!r}") from None


def _tokens(numbers: Any) -> list[int]:
    first, *others = map(index, numbers)
    return [first, *others]


def checked_stops(name: str, stops: Any) -> list[str]:
    listed: Any = [stops] if isinstance(stops, str) else () if stops is None else stops
    if isinstance(listed, Sequence) and all(isinstance(s, str) and s for s in listed):  # pyright: ignore[reportUnknownVariableType]
        return list(listed)  # pyright: ignore[reportUnknownArgumentType]
    raise InputError(f"{name} must be a text that is not empty, or a list of such")
