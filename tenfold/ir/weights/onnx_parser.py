"""Parses an ONNX file. Its large tensors stay where they are, as external data in that file."""

from __future__ import annotations

import mmap
import os
from pathlib import Path
from typing import Any

import onnx
import onnx.parser
from google.protobuf.message import DecodeError
from onnx import TensorProto

from tenfold.errors import ModelError
from tenfold.support import stamps

_LARGE = 1024
"""A tensor of at least this many bytes is mapped instead of parsed."""

_DEEPEST = 100
"""How deeply protobuf lets messages nest."""


def map_file(path: Path) -> mmap.mmap | bytes:
    stamps.note(path)
    with path.open("rb") as file:
        if not os.fstat(file.fileno()).st_size:
            return file.read()
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def wrong_file_notes(start: bytes) -> list[str]:
    """Notes for an error: what a file really is, if its first bytes show a common mistake."""
    if start.startswith(b"version https://git-lfs"):
        return ["it is a Git LFS pointer: fetch the real file with 'git lfs pull'"]
    if start.lstrip().lower().startswith((b"<!doctype", b"<html")):
        return ["it is a web page: download the file itself, not the page that shows it"]
    if start[4:8] == b"ORTM":
        return ["it is in onnxruntime's own format, .ort: use the .onnx that it was converted from"]
    return [] if start else ["it is empty"]


def parse_model(path: Path) -> onnx.ModelProto:
    try:
        return (_parse_text if path.suffix.lower() == ".onnxtxt" else _parse_binary)(path)
    except OSError as error:
        raise ModelError(f"cannot read the file: {error.strerror}", str(path)) from None


def _parse_text(path: Path) -> onnx.ModelProto:
    stamps.note(path)
    try:
        return onnx.parser.parse_model(path.read_text("utf-8-sig"))
    except UnicodeDecodeError:
        raise ModelError("this is not UTF-8 text", str(path)) from None
    except (onnx.parser.ParseError, ValueError, IndexError, DecodeError) as error:
        cause: Any = error.args[0]
        lines = (cause.decode(errors="replace") if isinstance(cause, bytes) else cause).splitlines()
        notes = wrong_file_notes(map_file(path)[:64]) or lines
        raise ModelError("this is not valid ONNX text", str(path), notes) from None


def _parse_binary(path: Path) -> onnx.ModelProto:
    data = map_file(path)
    try:
        model = onnx.ModelProto.FromString(
            _externalize(data, 0, len(data), onnx.ModelProto.DESCRIPTOR)
        )
    except (DecodeError, IndexError):
        model = onnx.ModelProto()
    if not model.HasField("graph"):
        notes = wrong_file_notes(data[:64]) or ["it may be cut short, or in another format"]
        raise ModelError("this is not an ONNX model", str(path), notes)
    return model


def _externalize(data: mmap.mmap | bytes, at: int, end: int, kind: Any, depth: int = 0) -> bytes:
    """A message's bytes, with each large tensor's data replaced by its place in this very file.

    `kind` is the message's descriptor.
    """
    parts: list[bytes] = []
    place = TensorProto()
    while at < end:
        start = at
        tag, at = _varint(data, at)
        if tag & 7 not in (0, 1, 2, 5):
            raise DecodeError
        value, at = _varint(data, at) if tag & 7 in (0, 2) else (0, at + (8 if tag & 7 == 1 else 4))
        length = value if tag & 7 == 2 else 0
        field = kind.fields_by_number.get(tag >> 3 & 0x1FFFFFFF) if length >= _LARGE else None
        if at + length > end or depth > _DEEPEST:
            raise DecodeError
        if field and field.full_name == "onnx.TensorProto.raw_data":
            place.data_location = TensorProto.EXTERNAL
            for key, entry in ("location", ""), ("offset", at), ("length", length):
                place.external_data.add(key=key, value=str(entry))
        elif field and field.message_type:
            inner = _externalize(data, at, at + length, field.message_type, depth + 1)
            parts += _encode_varint(tag), _encode_varint(len(inner)), inner
        else:
            parts.append(data[start : at + length])
        at += length
    return b"".join([*parts, place.SerializeToString()])  # Later fields override earlier ones.


def _varint(data: mmap.mmap | bytes, at: int) -> tuple[int, int]:
    value = 0
    for count in range(10):
        value |= (data[at + count] & 0x7F) << 7 * count
        if data[at + count] < 0x80:
            return value, at + count + 1
    raise DecodeError


def _encode_varint(value: int) -> bytes:
    return (
        bytes([value])
        if value < 0x80
        else bytes([value & 0x7F | 0x80]) + _encode_varint(value >> 7)
    )
