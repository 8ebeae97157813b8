"""x86-64 with AVX2 or AVX-512, each with and without VNNI.

Instructions are the compilers' builtins, since <immintrin.h> would add a third of a second to every
file. Where clang finds an instruction in portable code it gets that, as it drops such builtins.
"""

from collections.abc import Iterator

from tenfold.cpu.targets.instructions import PRODUCTS
from tenfold.cpu.targets.target import (
    KB,
    MB,
    Target,
    require_architecture,
    require_compiler,
)
from tenfold.targets import register_target

_Entries = Iterator[tuple[str, str]]

_CLANG_SQRT = """\
#ifdef __clang__
#if __has_builtin(__builtin_elementwise_sqrt)
#define TF_SQRT(a, older) __builtin_elementwise_sqrt(a)
#else
#define TF_SQRT(a, older) older
#endif
#endif
"""


def _either(gcc: str, clang: str) -> str:
    return gcc if gcc == clang else f"TF_GCC_OR_CLANG({gcc}, {clang})"


def _builtin(stem: str, lanes: int, operands: str, masked: str, xmm: str = "") -> str:
    """gcc has AVX-512 instructions only with a mask. `masked` are the operands that they add."""
    if lanes == 16:
        return f"__builtin_ia32_{stem}512_mask({operands}, {masked})"
    return f"__builtin_ia32_{stem}{xmm if lanes == 4 else 256}({operands})"


def _floats(lanes: int) -> _Entries:
    f32 = f"f32x{lanes}"
    all_lanes = "a, -1, 4"  # What a clear bit would keep, the mask, and the current rounding.

    def unmasked(stem: str, operands: str) -> str:
        plain = _builtin(stem, lanes, operands, "")
        return f"__builtin_ia32_{stem}512({operands}, 4)" if lanes == 16 else plain

    yield f"fma {f32}", f"TF_FMA(a, b, c, {_builtin('vfmaddps', lanes, 'a, b, c', '-1, 4')})"
    for op, strict, stem in ("larger", "maximum", "maxps"), ("smaller", "minimum", "minps"):
        gcc = _builtin(stem, lanes, "a, b", all_lanes)
        yield f"{op} {f32}", _either(gcc, unmasked(stem, "a, b"))
        if lanes == 16:  # The instruction lets a NaN in b through, and a mask keeps one in a.
            is_number = "__builtin_ia32_cmpps512_mask(a, a, 7, -1, 4)"
            gcc = _builtin(stem, lanes, "a, b", f"a, {is_number}, 4")
            clang = f"(i32x16){unmasked(stem, 'a, b')} | (a != a)"
            yield f"{strict} {f32}", _either(gcc, clang)
    gcc = _builtin("sqrtps", lanes, "a", all_lanes)
    yield f"sqrt {f32}", _either(gcc, f"TF_SQRT(a, {unmasked('sqrtps', 'a')})")
    for op, mode in ("rint", 8), ("floor", 9), ("ceil", 10):
        avx512 = f"__builtin_ia32_rndscaleps_mask(a, {mode}, {all_lanes})"
        yield f"{op} {f32}", avx512 if lanes == 16 else _builtin("roundps", lanes, f"a, {mode}", "")


def _integers(lanes: int) -> _Entries:
    for op, stem, relation in ("larger", "pmaxsd", ">"), ("smaller", "pminsd", "<"):
        gcc = _builtin(stem, lanes, "a, b", "a, -1", xmm="128")
        yield f"{op} i32x{lanes}", _either(gcc, f"(a & (a {relation} b)) | (b & ~(a {relation} b))")


def _vector_of(lane: str, size: int) -> str:
    """A type of `size` bytes, for a builtin that takes none of ours."""
    return f"{lane} __attribute__((vector_size({size})))"


def _register(lane: str, size: int) -> str:
    """The operand `a` of `size` bytes as a vector of `lane` that fills at least a register."""
    whole = {4: "(i32x4){(i32)a}", 8: "(i64x2){(i64)a}"}.get(size, "a")
    return f"({_vector_of(lane, max(size, 16))}){whole}"


def _casts(lanes: int) -> _Entries:
    """Left alone, gcc widens a vector in halves, and narrows it in two steps."""
    for letters, lane, narrow, wide in ("bw", "char", 8, 16), ("bd", "char", 8, 32), ("wd", "short", 16, 32):  # fmt: skip
        count = 32 * lanes // wide
        source, result = _register(lane, count * narrow // 8), f"i{wide}x{count}"
        for sign, stem in ("i", "pmovsx"), ("u", "pmovzx"):
            gcc = _builtin(stem + letters, lanes, source, f"({result}){{0}}, -1", xmm="128")
            clang = f"__builtin_convertvector(a, {result})"
            yield f"cast {sign}{narrow}x{count} {result}", _either(gcc, clang)
    if lanes == 16:
        gcc = f"__builtin_ia32_pmovdb512_mask(a, ({_vector_of('char', 16)}){{0}}, -1)"
        for narrow in "i8x16", "u8x16":
            yield f"cast i32x16 {narrow}", _either(gcc, f"__builtin_convertvector(a, {narrow})")
    f16, f32 = f"f16x{lanes}", f"f32x{lanes}"
    gcc = _builtin("vcvtph2ps", lanes, _register("short", 2 * lanes), f"({f32}){{0}}, -1, 4")
    clang = f"__builtin_convertvector(({_vector_of('__fp16', 2 * lanes)})a, {f32})"
    yield f"cast {f16} {f32}", _either(gcc, clang)
    if lanes > 4:
        yield f"cast {f32} {f16}", _builtin("vcvtps2ph", lanes, "a, 8", f"(i16x{lanes}){{0}}, -1")


def _movement(lanes: int) -> _Entries:
    f32, numbers = f"f32x{lanes}", ", ".join(map(str, range(lanes)))
    for lane in "f32", "i32", "u32":
        vector = f"{lane}x{lanes}"
        if lanes == 16:
            mask = "(u16)((1u << count) - 1)"
            load = f"__builtin_ia32_loadups512_mask(p, ({f32}){{0}}, {mask})"
            yield f"partial_store {vector}", f"__builtin_ia32_storeups512_mask(p, ({f32})a, {mask})"
        else:
            # AVX2's masked store is left out: on AMD's processors it costs a dozen plain ones.
            load = _builtin("maskloadps", lanes, f"p, (i32x{lanes}){{{numbers}}} < count", "")
            blend = _builtin("blendvps", lanes, f"({f32})c, ({f32})b, ({f32})a", "")
            yield f"select i1x{lanes} {vector}", blend
        yield f"partial_load {vector}", load
        if gcc := _JOINS.get(lanes):
            clang = f"__builtin_shufflevector(a, b, {numbers})"
            yield f"join {lane}x{lanes // 2} {vector}", _either(gcc, clang)
    if lanes == 16:
        chars, mask = _vector_of("char", 16), "(u16)((1u << count) - 1)"
        for vector in "i8x16", "u8x16":
            load = f"__builtin_ia32_loaddquqi128_mask(p, ({chars}){{0}}, {mask})"
            yield f"partial_load {vector}", load
            yield (
                f"partial_store {vector}",
                f"__builtin_ia32_storedquqi128_mask(p, ({chars})a, {mask})",
            )


_JOINS = {
    8: "__builtin_ia32_vinsertf128_ps256(__builtin_ia32_ps256_ps((f32x4)a), (f32x4)b, 1)",
    16: "__builtin_ia32_insertf32x8_mask("
    "__builtin_ia32_ps512_256ps((f32x8)a), (f32x8)b, 1, (f32x16){0}, -1)",
}


def _dots(lanes: int, vnni: bool) -> _Entries:
    sums, words, bits = f"i32x{lanes}", f"i16x{2 * lanes}", 32 * lanes
    bytes_, chars = f"u8x{4 * lanes} i8x{4 * lanes}", _vector_of("char", 4 * lanes)

    def pairs(stem: str, operands: str, result: str) -> str:
        gcc = _builtin(stem, lanes, operands, f"({result}){{0}}, -1")
        return _either(gcc, f"__builtin_ia32_{stem}{bits}({operands})")

    def added(factors: str) -> str:
        return f"(u32x{lanes})a + (u32x{lanes}){pairs('pmaddwd', factors, sums)}"

    def fused(stem: str) -> str:
        gcc = f"__builtin_ia32_{stem}_v{lanes}si(a, ({sums})b, ({sums})c)"
        return _either(gcc, f"__builtin_ia32_{stem}{bits}(a, b, c)")

    saturated = pairs("pmaddubsw", f"({chars})b, ({chars})c", words)
    yield f"saturating_dot {sums} {bytes_}", added(f"{saturated}, ({words}){{0}} + 1")
    yield f"saturating_dot {words} {bytes_}", f"(u16x{2 * lanes})a + (u16x{2 * lanes}){saturated}"
    yield f"dot {sums} {words}", fused("vpdpwssd") if vnni else added("b, c")
    if vnni:
        yield f"dot {sums} {bytes_}", fused("vpdpbusd")


def _attribute(features: list[str]) -> str:
    define = '#define TF_TARGET __attribute__((target("{}")))'.format
    plain, tuned = define(",".join(features)), define(",".join([*features, "tune=haswell"]))
    # By default clang schedules for a processor without FMA, and a tile of 16 registers spills.
    either = f"#if __clang_major__ >= 14\n{tuned}\n#else\n{plain}\n#endif"
    return plain if "avx512f" in features else either


def _target(level: int, vnni: bool) -> Target:
    name, is_wide = f"x86-64-v{level}" + "-vnni" * vnni, level == 4
    lanes = 16 if is_wide else 8
    features, bits = ["avx2", "fma", "f16c", "bmi2"], ["TF_AVX2"]
    if is_wide:
        features += ["avx512f", "avx512bw", "avx512dq", "avx512vl"]
        bits.append("TF_AVX512")
    if vnni:
        features.append("avx512vnni" if is_wide else "avxvnni")
        bits.append("TF_AVX512_VNNI" if is_wide else "TF_AVX_VNNI")
    instructions = dict(_dots(lanes, vnni))
    # Without VNNI a dot ends in an addition, which below 512 bits finds a port of its own.
    usual = {product.key(lanes): product.time for product in PRODUCTS}
    times = {key: 1 if vnni else usual[key] * (1 if is_wide else 2 / 3) for key in instructions}
    for width in (4, 8, 16)[: level - 1]:
        for entries in _floats, _integers, _casts, _movement:
            instructions.update(entries(width))
    return Target(
        name=name,
        architecture="x86_64",
        lanes=lanes,
        registers=2 * lanes,
        tiles=_WIDE_TILES if is_wide else _NARROW_TILES,
        l2=MB if is_wide else 512 * KB,
        l3=lanes * MB,
        instructions=instructions,
        times=times,
        preamble=require_architecture("__x86_64__", name)
        + require_compiler(name, gcc=11, clang=12) * ("avxvnni" in features)
        + _CLANG_SQRT
        + _attribute(features),
        cpu_test=f"tf_cpu_has({' | '.join(bits)})",
        macros=[f"__{feature.upper()}__" for feature in features],
    )


def has_adders(macros: frozenset[str]) -> bool:
    """AMD's Zen 4 and 5, which alone have both extensions. Intel's multipliers add 512 bits too.

    Under clang they would be of no use: it spills the registers of a paired tile.
    """
    return macros >= {"__CLZERO__", "__AVX512F__"} and "__clang__" not in macros


_NARROW_TILES = (6, 2, 1.0), (4, 3, 1.04), (8, 1, 1.25)
_WIDE_TILES = (6, 4, 1.0), (8, 3, 1.06), (8, 2, 1.08), (8, 1, 1.35)

register_target(_target(3, vnni=False))
register_target(_target(3, vnni=True))
register_target(_target(4, vnni=False))
register_target(_target(4, vnni=True))
