"""The text of the header and of the source file."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from certkit.embedded.c_text import LINE, comment, identifiers, prefix_of
from certkit.embedded.functions import CFunction
from certkit.embedded.routines import routines_for
from certkit.system.domain import Axis
from certkit.system.system import System

_NEEDS = (
    "The code needs IEEE 754 float32 that rounds to nearest, and a compiler that does not reorder "
    "arithmetic: "
    "no -ffast-math, -Ofast or -funsafe-math-optimizations. Fused multiply-add and flush-to-zero are covered."
)
_GUARDS = """\
#if defined(__FAST_MATH__) || defined(__ASSOCIATIVE_MATH__) || defined(__RECIPROCAL_MATH__) \\
    || defined(_M_FP_FAST) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#error "The error bounds do not hold under fast math. Compile this file without it."
#endif
#if FLT_RADIX != 2 || FLT_MANT_DIG != 24 || FLT_MIN_EXP != -125 || FLT_MAX_EXP != 128
#error "The error bounds need float to be IEEE 754 binary32."
#endif
#if !defined(FLT_EVAL_METHOD) || (FLT_EVAL_METHOD != 0 && FLT_EVAL_METHOD != 16 && FLT_EVAL_METHOD != 32)
#error "The error bounds need float to be evaluated as float. On x86, use -msse2 -mfpmath=sse."
#endif
#if defined(__clang__) && __clang_major__ >= 13
#pragma clang fp reassociate(off) /* No macro tells of clang's -fassociative-math. */
#endif"""


def c_files(
    system: System, path: Path, notes: Sequence[str], functions: Sequence[CFunction]
) -> tuple[str, str]:
    """The source for `path`, and its header, which begins with the paragraphs `notes`."""
    prefix = prefix_of(path)
    signatures = [function.signature.replace("@", prefix) for function in functions]
    signatures = [text.replace(", ", ",\n    ") if len(text) > LINE else text for text in signatures]
    code = "\n\n".join(
        "\n    ".join([signature + "\n{", *function.body]) + "\n}"
        for signature, function in zip(signatures, functions, strict=True)
    )
    code = "\n\n".join([*routines_for(code), code])
    title = f"The controller of {system.name}, written by certkit. Do not edit it. {system.description}"
    opening = comment(title, "", *notes, "", _NEEDS)
    # The two files are replaced one after the other, and copied by hand.
    mark = f"0x{hashlib.sha256((opening + code).encode()).hexdigest()[:8]}UL"
    header = [
        opening,
        f"#ifndef {prefix}_INCLUDED\n#define {prefix}_INCLUDED {mark}",
        '#ifdef __cplusplus\nextern "C" {\n#endif',
        *_declarations(system, prefix),
        *(f"{comment(*each.manual)}\n{text};" for text, each in zip(signatures, functions, strict=True)),
        "#ifdef __cplusplus\n}\n#endif",
        "#endif",
    ]
    source = [
        comment(f"Written by certkit. Do not edit it: {path.stem}.h says what is proved of this very code."),
        f'#include <float.h>\n\n#include "{path.stem}.h"',
        f'#if {prefix}_INCLUDED != {mark}\n#error "The header is from another export."\n#endif\n{_GUARDS}',
        code,
    ]
    return "\n\n".join(source) + "\n", "\n\n".join(header) + "\n"


def _declarations(system: System, prefix: str) -> list[str]:
    size = system.dynamics.size
    arrays = {
        ("reading", "READINGS"): system.states[:size],
        ("measured", "MEASURED"): system.domain.model_axes[system.x.size :],
        ("input", "INPUTS"): system.inputs,
        ("memory", "MEMORY"): system.states[size : system.shown],
    }
    fields = [f"float memory[{prefix}_MEMORY];"] * bool(system.memory)
    fields += [f"float pending[{system.delay}][{prefix}_INPUTS]; /* From the oldest. */"] * bool(system.delay)
    return [
        comment("The places in each array, and then its length."),
        *(
            _places(f"{prefix}_{one}_", f"{prefix}_{count}", axes)
            for (one, count), axes in arrays.items()
            if axes
        ),
        "\n    ".join(["typedef struct {", *(fields or ["char unused;"])]) + f"\n}} {prefix}_state;",
    ]


def _places(prefix: str, count: str, axes: Sequence[Axis]) -> str:
    lines = []
    for name, axis in zip(identifiers(prefix, (axis.name for axis in axes)), axes, strict=True):
        lines.append(
            f"{name}, " + comment("{}, from {} to {} {}".format(axis.name, *axis.written, axis.unit or ""))
        )
    return "\n    ".join(["enum {", *lines, count]) + "\n};"
