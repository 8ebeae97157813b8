"""WebAssembly with its vectors of 128 bits, as every current browser has them. Only clang builds it."""

from tenfold.cpu.targets.target import KB, Target, require_architecture
from tenfold.targets import register_target


def _on(intrinsic: str, *operands: str) -> str:
    return f"wasm_{intrinsic}({', '.join(f'(v128_t)({x})' for x in operands)})"


def _widened(source: str, *steps: str) -> str:
    for step in steps:
        source = _on(step, source)
    return source


_FOUR, _EIGHT = "wasm_i32x4_splat((i32)a)", "wasm_i64x2_splat((i64)a)"

# There is no fused multiply-add. pmax and pmin are x86's instructions, with the operands swapped.
_INSTRUCTIONS = {
    "larger f32x4": _on("f32x4_pmax", "b", "a"),
    "smaller f32x4": _on("f32x4_pmin", "b", "a"),
    "sqrt f32x4": _on("f32x4_sqrt", "a"),
    "rint f32x4": _on("f32x4_nearest", "a"),
    "floor f32x4": _on("f32x4_floor", "a"),
    "ceil f32x4": _on("f32x4_ceil", "a"),
    "larger i32x4": _on("i32x4_max", "a", "b"),
    "smaller i32x4": _on("i32x4_min", "a", "b"),
    "cast f32x4 i32x4": _on("i32x4_trunc_sat_f32x4", "a"),
    "cast i8x8 i16x8": _widened(_EIGHT, "i16x8_extend_low_i8x16"),
    "cast u8x8 i16x8": _widened(_EIGHT, "u16x8_extend_low_u8x16"),
    "cast i8x4 i32x4": _widened(_FOUR, "i16x8_extend_low_i8x16", "i32x4_extend_low_i16x8"),
    "cast u8x4 i32x4": _widened(_FOUR, "u16x8_extend_low_u8x16", "u32x4_extend_low_u16x8"),
    "dot i32x4 i16x8": _on("i32x4_add", "a", _on("i32x4_dot_i16x8", "b", "c")),
}

register_target(
    Target(
        name="wasm32-simd128",
        architecture="wasm32",
        lanes=4,
        registers=14,  # Engines keep two of x86's for themselves.
        tiles=[(4, 2, 1.0), (3, 3, 1.05), (8, 1, 1.4)],
        l2=512 * KB,
        instructions=_INSTRUCTIONS,
        preamble=require_architecture("__wasm32__", "wasm32") + "#include <wasm_simd128.h>",
        flags=["-msimd128"],
    )
)
