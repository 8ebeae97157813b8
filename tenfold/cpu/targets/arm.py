"""64-bit Arm with NEON, with and without the dot product.

Instructions are the intrinsics of <arm_neon.h>. The builtins behind them change between releases.
"""

from dataclasses import replace

from tenfold.cpu.targets.target import Target, require_architecture
from tenfold.targets import register_target

# Even lanes go to the low half, odd ones to the high. Dots that share an operand share that step.
_WORD_DOT = """\
const uint8x16_t picks = {0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15};
const int16x8_t x = (int16x8_t)vqtbl1q_u8((uint8x16_t)b, picks);
const int16x8_t y = (int16x8_t)vqtbl1q_u8((uint8x16_t)c, picks);
return vmlal_high_s16(vmlal_s16(a, vget_low_s16(x), vget_low_s16(y)), x, y);"""

_INSTRUCTIONS = {
    "fma f32x4": "vfmaq_f32(c, a, b)",
    "maximum f32x4": "vmaxq_f32(a, b)",
    "minimum f32x4": "vminq_f32(a, b)",
    "sqrt f32x4": "vsqrtq_f32(a)",
    "rint f32x4": "vrndnq_f32(a)",
    "floor f32x4": "vrndmq_f32(a)",
    "ceil f32x4": "vrndpq_f32(a)",
    "larger i32x4": "vmaxq_s32(a, b)",
    "smaller i32x4": "vminq_s32(a, b)",
    "cast f32x4 i32x4": "vcvtq_s32_f32(a)",
    "cast f16x4 f32x4": "vcvt_f32_f16((float16x4_t)a)",
    "cast f32x4 f16x4": "vcvt_f16_f32(a)",
    "cast i8x8 i16x8": "vmovl_s8(a)",
    "cast u8x8 i16x8": "vmovl_u8(a)",
    "cast i16x4 i32x4": "vmovl_s16(a)",
    "cast u16x4 i32x4": "vmovl_u16(a)",
    "cast i8x4 i32x4": "vmovl_s16(vget_low_s16(vmovl_s8((int8x8_t)vdup_n_s32((i32)a))))",
    "cast u8x4 i32x4": "vmovl_u16(vget_low_u16(vmovl_u8((uint8x8_t)vdup_n_s32((i32)a))))",
    "dot i32x4 i16x8": _WORD_DOT,
}

# Before version 16, clang hides this intrinsic from code that enables it by an attribute.
_BYTE_DOT = '__asm__("sdot %0.4s, %1.16b, %2.16b" : "+w"(a) : "w"(b), "w"(c));\nreturn a;'

_DOT_ATTRIBUTE = """
#if defined(__clang__)
#define TF_TARGET __attribute__((target("dotprod")))
#elif !defined(__ARM_FEATURE_DOTPROD)
#define TF_TARGET __attribute__((target("arch=armv8.2-a+dotprod")))
#endif"""

_NEON = Target(
    name="aarch64",
    architecture="aarch64",
    lanes=4,
    registers=32,
    tiles=[(5, 4, 1.0), (6, 3, 1.06), (8, 2, 1.08), (8, 1, 1.35)],  # Each row takes a register too.
    instructions=_INSTRUCTIONS,
    times={"dot i32x4 i16x8": 3},
    preamble=require_architecture("__aarch64__", "aarch64") + "#include <arm_neon.h>",
    macros=["__aarch64__", "__ARM_NEON"],
)
_DOTPROD = replace(
    _NEON,
    name="aarch64-dotprod",
    instructions={**_INSTRUCTIONS, "dot i32x4 i8x16": _BYTE_DOT},
    preamble=_NEON.preamble + _DOT_ATTRIBUTE,
    cpu_test="tf_cpu_has(TF_DOTPROD)",
    macros=[*_NEON.macros, "__ARM_FEATURE_DOTPROD"],
)

register_target(_NEON)
register_target(_DOTPROD)
