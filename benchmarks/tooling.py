"""What onnxruntime's own optimizers and quantizers make of a model.

Each tool reads the model at `source` and writes `out`. Those that calibrate use `samples`.
"""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

import onnx
import onnxruntime as ort
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

from benchmarks.cases import Feeds

Tool = Callable[[Path, Path, Iterable[Feeds]], None]


class _Calibration(quantization.CalibrationDataReader):
    def __init__(self, samples: Iterable[Feeds]) -> None:
        self.samples = iter(samples)

    def get_next(self) -> Feeds | None:
        return next(self.samples, None)


def fused(source: Path, out: Path, samples: Iterable[Feeds], family: str = "bert") -> None:
    """The optimizer for transformers, which fuses attention, embeddings, norms and GELUs."""
    from onnxruntime.transformers import optimizer  # It imports PyTorch.

    optimizer.optimize_model(str(source), family).save_model_to_file(str(out))


def fused_int8(source: Path, out: Path, samples: Iterable[Feeds], family: str = "bert") -> None:
    """The same, and then weights of seven bits with activations that are quantized as they come."""
    fused(source, out, samples, family)
    options = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    quantization.quantize_dynamic(out, out, reduce_range=True, extra_options=options)


def four_bits(source: Path, out: Path, samples: Iterable[Feeds]) -> None:
    """Matrices in blocks of 32 weights of four bits."""
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(onnx.load(source), block_size=32, is_symmetric=True)
    quantizer.process()
    quantizer.model.save_model_to_file(str(out))


def halves(source: Path, out: Path, samples: Iterable[Feeds]) -> None:
    """All floats in float16, the inputs and outputs too."""
    from onnxruntime.transformers.float16 import convert_float_to_float16

    model = onnx.load(source)
    del model.graph.value_info[:]
    options = {"max_finite_val": 65504.0, "op_block_list": [], "disable_shape_infer": True}
    onnx.save(convert_float_to_float16(model, **options), out)


def extended(source: Path, out: Path, samples: Iterable[Feeds]) -> None:
    """What a session saves at the highest level of optimization that suits any processor."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(out)
    ort.InferenceSession(onnx.load(source).SerializeToString(), options, ["CPUExecutionProvider"])


def qoperator_int8(source: Path, out: Path, samples: Iterable[Feeds]) -> None:
    """The QLinear ops. Weights have seven bits: without VNNI, onnxruntime saturates on eight."""
    quantization.quantize_static(
        source,
        out,
        _Calibration(samples),
        QuantFormat.QOperator,
        reduce_range=True,
        activation_type=QuantType.QUInt8,
    )


def qdq(source: Path, out: Path, samples: Iterable[Feeds]) -> None:
    """Static int8 in the QDQ form, with a scale for each channel of the weights."""
    with tempfile.TemporaryDirectory() as scratch:
        # Pre-processing loses track of external weights, so inline them first.
        inlined, prepared = Path(scratch, "inlined.onnx"), Path(scratch, "prepared.onnx")
        onnx.save(onnx.load(source), inlined)
        quantization.quant_pre_process(inlined, prepared, skip_symbolic_shape=True)
        quantization.quantize_static(
            prepared,
            out,
            _Calibration(samples),
            QuantFormat.QDQ,
            per_channel=True,
            activation_type=QuantType.QInt8,
            weight_type=QuantType.QInt8,
        )
