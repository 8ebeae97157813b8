"""The nn dialect: operators on tensors with symbolic shapes, a module per family."""

from tenfold.dialects.nn.activations import Gelu, Relu, Sigmoid, Silu, Softplus, Tanh
from tenfold.dialects.nn.block_matmul import BlockMatMul as BlockMatMul
from tenfold.dialects.nn.blocks import DequantizeBlocks as DequantizeBlocks
from tenfold.dialects.nn.blocks import PackBlocks as PackBlocks
from tenfold.dialects.nn.builder import Builder
from tenfold.dialects.nn.constants import Constant, Weight, constant_array, recipe_of
from tenfold.dialects.nn.contents import Contents
from tenfold.dialects.nn.control import If, Scan
from tenfold.dialects.nn.elementwise import (
    Abs,
    Add,
    And,
    Binary,
    Cast,
    Div,
    Elementwise,
    Equal,
    Erf,
    Exp,
    IsNaN,
    Less,
    LessEqual,
    Max,
    Min,
    Mul,
    Neg,
    Not,
    Or,
    Pow,
    Sqrt,
    Sub,
    Unary,
    Where,
    Xor,
)
from tenfold.dialects.nn.experts import ExpertMatMul as ExpertMatMul
from tenfold.dialects.nn.extern import Extern
from tenfold.dialects.nn.function import Bind, Fused, Guard, Seed, Yield
from tenfold.dialects.nn.indexing import (
    Gather,
    GatherElements,
    GatherND,
    ScatterElements,
    ScatterND,
)
from tenfold.dialects.nn.integer import IntegerConv, IntegerMatMul, IntegerProduct
from tenfold.dialects.nn.linear import Attention, MatMul
from tenfold.dialects.nn.linear_attention import LinearAttention as LinearAttention
from tenfold.dialects.nn.mathematics import (
    Acos,
    Acosh,
    Asin,
    Asinh,
    Atan,
    Atanh,
    BitCast,
    Ceil,
    Cos,
    Cosh,
    Expm1,
    Floor,
    Log,
    Log1p,
    Random,
    Rem,
    Round,
    ShiftLeft,
    ShiftRight,
    Sin,
    Sinh,
    Tan,
)
from tenfold.dialects.nn.moments import GroupMoments
from tenfold.dialects.nn.movement import Concat, Expand, Iota, Pad, Reshape, Slice, Tile, Transpose
from tenfold.dialects.nn.op import Op, Run, producer
from tenfold.dialects.nn.quantize import Dequantize, QuantCast, Quantize, StorageCast
from tenfold.dialects.nn.reductions import (
    GroupNorm,
    LayerNorm,
    LogSoftmax,
    Reduce,
    RMSNorm,
    Softmax,
)
from tenfold.dialects.nn.regions import RoiAlign as RoiAlign
from tenfold.dialects.nn.resblock import ResBlock
from tenfold.dialects.nn.resize import Resize
from tenfold.dialects.nn.sequential import Cumulate, NonZero, Suppress, TopK
from tenfold.dialects.nn.sizes import GenerateShape, ShapeOf
from tenfold.dialects.nn.spatial import Conv, Fold, Pool, Unfold
from tenfold.dialects.nn.state import Append as Append
from tenfold.dialects.nn.tensor_floats import SplitFloats
from tenfold.dialects.nn.trees import TreeEnsemble as TreeEnsemble
from tenfold.dialects.nn.types import TensorType, Value, tensor
from tenfold.dialects.nn.variables import Read as Read
from tenfold.dialects.nn.variables import Write as Write
from tenfold.dialects.nn.window import Layout, Spatial, Window

__all__ = [
    "Abs", "Acos", "Acosh", "Add", "And", "Asin", "Asinh", "Atan", "Atanh", "Attention", "Binary",
    "Bind", "BitCast", "Builder", "Cast", "Ceil", "Concat", "Constant", "Contents", "Conv", "Cos",
    "Cosh", "Cumulate", "Dequantize", "Div", "Elementwise", "Equal", "Erf", "Exp", "Expand",
    "Expm1", "Extern", "Floor", "Fold", "Fused", "Gather", "GatherElements", "GatherND", "Gelu",
    "GenerateShape", "GroupMoments", "GroupNorm", "Guard", "If", "IntegerConv", "IntegerMatMul",
    "IntegerProduct", "Iota", "IsNaN", "LayerNorm", "Layout", "Less", "LessEqual", "Log", "Log1p",
    "LogSoftmax", "MatMul", "Max", "Min", "Mul", "Neg", "NonZero", "Not", "Op", "Or", "Pad", "Pool",
    "Pow", "QuantCast", "Quantize", "RMSNorm", "Random", "Reduce", "Relu", "Rem", "ResBlock",
    "Reshape", "Resize", "Round", "Run", "Scan", "ScatterElements", "ScatterND", "Seed", "ShapeOf",
    "ShiftLeft", "ShiftRight", "Sigmoid", "Silu", "Sin", "Sinh", "Slice", "Softmax", "Softplus",
    "Spatial", "SplitFloats", "Sqrt", "StorageCast", "Sub", "Suppress", "Tan", "Tanh", "TensorType", "Tile",
    "TopK", "Transpose", "Unary", "Unfold", "Value", "Weight", "Where", "Window", "Xor", "Yield",
    "constant_array", "producer", "recipe_of", "tensor",
]  # fmt: skip
