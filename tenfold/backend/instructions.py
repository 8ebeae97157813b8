"""The instructions that vector extensions cannot name, each as a line of inline assembly.

The intrinsics' headers would say the same, but take longer to compile than most kernels.
"""

from collections.abc import Sequence

import numpy as np

from tenfold.backend.writer import Writer
from tenfold.dialects.loop import Element
from tenfold.ir import dtypes
from tenfold.targets import Target

# A key is an op, the types of its operands and that of its result. %0 is the result.
_X86 = {
    "larger f32 f32 f32": "vmaxps %2, %1, %0",
    "smaller f32 f32 f32": "vminps %2, %1, %0",
    "larger i32 i32 i32": "vpmaxsd %2, %1, %0",
    "smaller i32 i32 i32": "vpminsd %2, %1, %0",
    "sqrt f32 f32": "vsqrtps %1, %0",
    "truncate f32 i32": "vcvttps2dq %1, %0",
    "cast f16 f32": "vcvtph2ps %1, %0",
    "cast f32 f16": "vcvtps2ph $8, %1, %0",
    "cast i16 i32": "vpmovsxwd %1, %0",
    "cast ui16 i32": "vpmovzxwd %1, %0",
    "cast i8 i32": "vpmovsxbd %1, %0",
    "cast ui8 i32": "vpmovzxbd %1, %0",
    "cast i8 i16": "vpmovsxbw %1, %0",
    "cast ui8 i16": "vpmovzxbw %1, %0",
}
_ROUNDINGS = {"rint": 8, "floor": 9, "ceil": 10}
_AVX2 = {
    **_X86,
    **{f"{name} f32 f32": f"vroundps ${mode}, %1, %0" for name, mode in _ROUNDINGS.items()},
    **{f"join {t} {t} {t}": "vinsertf128 $1, %2, %t1, %0" for t in ("f32", "i32")},
    "select i1 f32 f32 f32": "vblendvps %1, %2, %3, %0",
    "select i1 i32 i32 i32": "vblendvps %1, %2, %3, %0",
}
_AVX512 = {
    **_X86,
    **{f"join {t} {t} {t}": "vinsertf64x4 $1, %2, %g1, %0" for t in ("f32", "i32")},
    **{f"{name} f32 f32": f"vrndscaleps ${mode}, %1, %0" for name, mode in _ROUNDINGS.items()},
}
_NEON_BYTES = {"cast i8 i16": "sxtl %0.8h, %1.8b", "cast ui8 i16": "uxtl %0.8h, %1.8b"}
_NEON = {
    **_NEON_BYTES,
    "cast i8 i32": "sxtl %0.8h, %1.8b; sxtl %0.4s, %0.4h",
    "cast ui8 i32": "uxtl %0.8h, %1.8b; uxtl %0.4s, %0.4h",
    "cast i16 i32": "sxtl %0.4s, %1.4h",
    "cast ui16 i32": "uxtl %0.4s, %1.4h",
    "larger i32 i32 i32": "smax %0.4s, %1.4s, %2.4s",
    "smaller i32 i32 i32": "smin %0.4s, %1.4s, %2.4s",
    "maximum f32 f32 f32": "fmax %0.4s, %1.4s, %2.4s",
    "minimum f32 f32 f32": "fmin %0.4s, %1.4s, %2.4s",
    "sqrt f32 f32": "fsqrt %0.4s, %1.4s",
    "rint f32 f32": "frintn %0.4s, %1.4s",
    "floor f32 f32": "frintm %0.4s, %1.4s",
    "ceil f32 f32": "frintp %0.4s, %1.4s",
    "cast f32 i32": "fcvtzs %0.4s, %1.4s",
    "cast f16 f32": "fcvtl %0.4s, %1.4h",
    "cast f32 f16": "fcvtn %0.4h, %1.4s",
}

# For each family and size of register in bytes: the instructions, and the registers' constraint.
_TABLES = {
    ("x86", 16): (_AVX2, "x"),
    ("x86", 32): (_AVX2, "x"),
    ("x86", 64): (_AVX512, "v"),
    ("arm", 8): (_NEON_BYTES, "w"),
    ("arm", 16): (_NEON, "w"),
}

_FUSED = {
    ("x86", 4): "__builtin_ia32_vfmaddps(a, b, c)",
    ("x86", 8): "__builtin_ia32_vfmaddps256(a, b, c)",
    ("x86", 16): "__builtin_ia32_vfmaddps512_mask(a, b, c, -1, 4)",
    ("arm", 4): "__builtin_aarch64_fmav4sf(a, b, c)",
}

_HELPER = "static inline TF_TARGET"
_BIT_MASK = "(uint16_t)((1u << tf_max(tf_min(count, 16), 0)) - 1)"


def size_of(element: Element) -> int:
    """The bytes of a value."""
    is_mask = element.dtype == dtypes.BOOL and element.lanes > 1
    return element.lanes * (4 if is_mask else element.dtype.itemsize)


class Instructions:
    """Each method returns the name of a helper that it has put into the prelude, if it has one."""

    def __init__(self, writer: Writer, target: Target) -> None:
        self._writer = writer
        self._target = target

    def find(self, kind: str, operands: Sequence[Element], result: Element) -> str | None:
        size = max(map(size_of, [*operands, result]))
        if result.lanes == 1 or size > 4 * self._target.lanes:
            return None
        if kind == "fma":
            return self._fma(result)
        table, register = _TABLES.get((self._target.family, size), ({}, ""))
        key = [kind, *(dtypes.NAMES[element.dtype] for element in [*operands, result])]
        if (assembly := table.get(" ".join(key))) is None:
            return None
        sources = [self._source(f"a{i}", element) for i, element in enumerate(operands)]
        if None in sources or (self._target.family == "x86" and size_of(result) < 16):
            return None
        *types, returned = map(self._writer.type, [*operands, result])
        name = "_".join(["tf", kind, *dict.fromkeys([*types, returned])])
        parameters = ", ".join(f"{ctype} a{i}" for i, ctype in enumerate(types))
        inputs = ", ".join(f'"{register}"({source})' for source in sources)
        return self._add(
            name,
            f"{_HELPER} {returned} {name}({parameters})",
            f"{returned} r;",
            f'__asm__("{assembly}" : "={register}"(r) : {inputs});',
            "return r;",
        )

    def _source(self, name: str, element: Element) -> str | None:
        """On x86 an operand must fill a register, and on Arm half of one, unless it is a scalar."""
        if self._target.family == "arm" and size_of(element) == 4:
            return f"TF_BITCAST(i32, f32, (i32){name})"
        if self._target.family != "x86" or size_of(element) >= 16:
            return name
        whole = self._writer.type(Element(dtypes.I64, 2))
        return f"({whole}){{(int64_t){name}, 0}}" if size_of(element) == 8 else None

    def _fma(self, element: Element) -> str | None:
        builtin = _FUSED.get((self._target.family, element.lanes))
        if builtin is None or element.dtype != dtypes.F32:
            return None
        name = f"tf_fma_{self._writer.type(element)}"
        self._writer.prelude[name] = f"#define {name}(a, b, c) TF_FMA(a, b, c, {builtin})"
        return name

    def partial_load(self, element: Element) -> str | None:
        """`load(address, count)` reads the first lanes, and zeroes the others."""
        lanes = element.lanes
        if self._target.family != "x86" or element.dtype.itemsize != 4:
            return None
        if not 4 <= lanes <= self._target.lanes:
            return None
        vector, masks = map(self._writer.type, (element, Element(dtypes.I32, lanes)))
        if lanes == 16:
            read = '"vmovups %1, %0%{%2%}%{z%}" : "=v"(v)'
            mask = f'"Yk"({_BIT_MASK})'
        else:
            read = '"vmaskmovps %1, %2, %0" : "=x"(v)'
            numbers = ", ".join(map(str, range(lanes)))
            mask = f'"x"(({masks}){{{numbers}}} < (int)tf_max(tf_min(count, {lanes}), 0))'
        name = f"tf_load_{vector}"
        head = f"{_HELPER} {vector} {name}(const void *p, int64_t count)"
        assembly = f'__asm__({read} : "m"(TF_AT({vector}, p)), {mask});'
        return self._add(name, head, f"{vector} v;", assembly, "return v;")

    def partial_store(self, element: Element) -> str | None:
        """`store(address, count, value)` writes the first lanes.

        AVX2's masked store costs as much as a dozen plain ones on AMD's processors, so this stores
        a piece for each bit of the count.
        """
        lanes, size = element.lanes, size_of(element)
        if size > 4 * self._target.lanes:
            return None
        vector = self._writer.type(element)
        name, memory = f"tf_store_{vector}", f"TF_AT({vector}, p)"
        head = f"{_HELPER} void {name}(void *p, int64_t count, {vector} v)"
        if size == 64 and lanes == 16:
            operands = f'"+m"({memory}) : "v"(v), "Yk"({_BIT_MASK})'
            return self._add(name, head, f'__asm__("vmovups %1, %0%{{%2%}}" : {operands});')
        body = [
            f"if (count >= {lanes}) {memory} = v;",
            f"if (count >= {lanes} || count < 1) return;",
        ]
        picks = self._writer.type(Element(np.dtype(f"i{size // lanes}"), lanes))
        while lanes := lanes // 2:
            size //= 2
            word = np.dtype(f"i{min(size, 8)}")
            words = self._writer.type(Element(word, size_of(element) // word.itemsize))
            piece = Element(word, size // word.itemsize)
            low = ", ".join(f"(({words})v)[{i}]" for i in range(piece.lanes))
            rest = ", ".join(str(lane ^ lanes) for lane in range(element.lanes))
            body += [
                f"if (count & {lanes}) {{",
                f"    const {self._writer.type(piece)} low = {{{low}}};",
                f"    p = (char *)memcpy(p, &low, {size}) + {size};",
                *[f"    v = TF_SHUFFLE({picks}, v, v, {rest});"] * (lanes > 1),
                "}",
            ]
        return self._add(name, head, *body)

    def _add(self, name: str, head: str, *body: str) -> str:
        self._writer.prelude[name] = "\n    ".join([f"{head} {{", *body]) + "\n}"
        return name
