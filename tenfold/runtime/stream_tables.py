"""Writes the tables that tell stream.c which ports are states."""

from __future__ import annotations

from tenfold.runtime.signature import Signature


def stream_tables(signature: Signature) -> str:
    ins, outs = ([p.name for p in ports] for ports in (signature.inputs, signature.outputs))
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
        in_place = "-1, -1, -1"
        if state.length is not None:
            in_place = f"{state.axis}, {ins.index(state.length)}, {outs.index(state.length)}"
        ports = f"{ins.index(state.input)}, {outs.index(state.output)}"
        rows.append(f"    {{{ports}, {in_place}, {{{', '.join(sizes) or '{0, 0, 0}'}}}}},")
    fed = "".join(f"{ins.index(port.name)}, " for port in plain.inputs)
    shown = "".join(f"{outs.index(port.name)}, " for port in plain.outputs)
    return "\n".join(
        [
            f"enum {{ INPUTS = {len(ins)}, OUTPUTS = {len(outs)}, STATES = {len(rows)} }};",
            f"static const int fed[] = {{{fed}-1}}, shown[] = {{{shown}-1}};",
            "static const state states[STATES] = {",
            *rows,
            "};",
        ]
    )
