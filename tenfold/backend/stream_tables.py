"""Writes the tables that tell stream.c which ports are states."""

from __future__ import annotations

from tenfold.ir.signature import Signature


def stream_tables(signature: Signature) -> str:
    plain = signature.declared.stateless
    places = {
        size: (number, axis)
        for number, port in reversed(list(enumerate(plain.inputs)))
        for axis, size in enumerate(port.shape)
    }

    def first(size: int | str | None, declared: int | str) -> str:
        if isinstance(size, str):
            return "{{0, {}, {}}}".format(*places[size])
        return f"{{{size}, FIXED, 0}}" if size or size == declared else "{0, GROWING, 0}"

    rows: list[str] = []
    for state in signature.states:
        sizes = map(first, state.first, signature.declared.input(state.input).shape)
        length = state.length
        in_place = (
            (-1, -1, -1) if length is None else (state.axis, *signature.numbers(length, length))
        )
        ports = ", ".join(map(str, (*signature.numbers(state.input, state.output), *in_place)))
        rows.append(f"    {{{ports}, {{{', '.join(sizes) or '{0, 0, 0}'}}}}},")
    fed, shown = ("".join(f"{number}, " for number in side) for side in signature.streamed)
    counts = f"INPUTS = {len(signature.inputs)}, OUTPUTS = {len(signature.outputs)}, STATES = {len(rows)}"
    return "\n".join(
        [
            f"enum {{ {counts}, CAN_REWIND = {int(signature.can_rewind)} }};",
            f"static const int fed[] = {{{fed}-1}}, shown[] = {{{shown}-1}};",
            "static const state states[STATES] = {",
            *rows,
            "};",
        ]
    )
