"""What optimum takes from `onnxruntime.transformers`, for when onnxruntime is not installed."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from tenfold.ir import dtypes
from tenfold.onnxruntime.values import type_text


class TypeHelper:
    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> Any:
        for dtype in dtypes.NAMES:
            if type_text(dtype) == ort_type:
                return dtype.type
        raise ValueError(f"{ort_type} is no type of Tenfold's")

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        name = {"tensor(float)": "float32"}.get(ort_type, ort_type[len("tensor(") : -1])
        return getattr(import_module("torch"), name)
