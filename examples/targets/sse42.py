"""A target for x86-64 processors with SSE4.2, from before AVX and fused multiply-adds.

    tenfold check model.onnx --plugin examples/targets/sse42.py --target x86-64-v2

The lanes, the registers and the tiles alone give vector code. The instructions make it faster, where
C's vector extensions have no operator for an op, or compilers translate one badly. There is no entry
for `fma`, so Tenfold multiplies and then adds.
"""

from tenfold.extend import Target, register_target

PREAMBLE = """
#include <cpuid.h>
#include <smmintrin.h>
#define TF_TARGET __attribute__((target("sse4.2")))

static inline int tf_has_sse42(void) {
    unsigned a, b, c, d;
    return __get_cpuid(1, &a, &b, &c, &d) && (c & bit_SSE4_2);
}
"""

WORD_PAIRS = "_mm_madd_epi16((__m128i)b, (__m128i)c)"
BYTE_PAIRS = "_mm_madd_epi16(_mm_maddubs_epi16((__m128i)b, (__m128i)c), _mm_set1_epi16(1))"

INSTRUCTIONS = {
    "larger f32x4": "_mm_max_ps(a, b)",
    "smaller f32x4": "_mm_min_ps(a, b)",
    "larger i32x4": "_mm_max_epi32((__m128i)a, (__m128i)b)",
    "smaller i32x4": "_mm_min_epi32((__m128i)a, (__m128i)b)",
    "sqrt f32x4": "_mm_sqrt_ps(a)",
    "rint f32x4": "_mm_round_ps(a, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC)",
    "floor f32x4": "_mm_floor_ps(a)",
    "ceil f32x4": "_mm_ceil_ps(a)",
    "select i1x4 f32x4": "_mm_blendv_ps(c, b, (__m128)a)",
    "cast i8x8 i16x8": "_mm_cvtepi8_epi16(_mm_cvtsi64_si128((i64)a))",
    "cast u8x8 i16x8": "_mm_cvtepu8_epi16(_mm_cvtsi64_si128((i64)a))",
    "cast i8x4 i32x4": "_mm_cvtepi8_epi32(_mm_cvtsi32_si128((i32)a))",
    "cast u8x4 i32x4": "_mm_cvtepu8_epi32(_mm_cvtsi32_si128((i32)a))",
    # With these two, quantized models multiply words and bytes.
    "dot i32x4 i16x8": f"_mm_add_epi32((__m128i)a, {WORD_PAIRS})",
    "saturating_dot i32x4 u8x16 i8x16": f"_mm_add_epi32((__m128i)a, {BYTE_PAIRS})",
}

register_target(
    Target(
        name="x86-64-v2",
        architecture="x86_64",
        lanes=4,
        registers=16,
        # A broadcast takes two instructions here, so a wide tile beats a tall one.
        tiles=[(3, 3, 1.0), (4, 2, 1.1), (8, 1, 1.5)],
        instructions=INSTRUCTIONS,
        # Floats take a multiplication and an addition here, so the dots are relatively quick.
        times={"dot i32x4 i16x8": 1, "saturating_dot i32x4 u8x16 i8x16": 1.5},
        preamble=PREAMBLE,
        cpu_test="tf_has_sse42()",
        macros=["__SSE4_2__"],
    )
)
