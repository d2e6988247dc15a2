"""Exported C, compiled in each way that this machine can, and called on rows of numbers."""

import ctypes
import platform
import shutil
import subprocess
from pathlib import Path

import numpy as np

from certkit import Model, graph
from certkit.graph import Array
from certkit.graph.compiled.function import Function

STRICT = [
    "-std=c99",
    "-Wall",
    "-Wextra",
    "-pedantic",
    "-Wdouble-promotion",
    "-Wconversion",
    "-Wshadow",
    "-Werror",
]
CORTEX_M4 = ["arm-none-eabi-gcc", "-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16"]
_IS_X86 = platform.machine() == "x86_64"
_CPU = Path("/proc/cpuinfo")
_MODES = {"unfused": ["-ffp-contract=off"]}
if not _IS_X86 or (_CPU.exists() and " fma " in _CPU.read_text()):
    _MODES["fused"] = ["-ffp-contract=fast", *["-mfma"] * _IS_X86]
if _IS_X86:
    _MODES["flushed"] = ["-DFLUSH"]
BUILDS = {
    f"{compiler}-{mode}": [compiler, "-O2", *flags]
    for compiler in ("gcc", "clang")
    for mode, flags in _MODES.items()
    if shutil.which(compiler)
}

FLUSH_HEADER = """
#ifdef FLUSH
#include <xmmintrin.h>
#define ENTER const unsigned mode = _mm_getcsr(); _mm_setcsr(mode | 0x8040)
#define LEAVE _mm_setcsr(mode)
#else
#define ENTER
#define LEAVE
#endif
"""
_DRIVER = (
    FLUSH_HEADER
    + """
#include <string.h>
#include "{name}.h"
void start(const float *row, float *kept) {{
    {name}_state state;
    {name}_init(&state{measured});
    memcpy(kept, &state, {kept} * sizeof(float));
    (void)row;
}}
void run(long count, const float *row, float *out) {{
    ENTER;
    for (; count--; row += {width}, out += 2 + {name}_INPUTS + {kept}) {{
        {name}_state state;
        memcpy(&state, row + {name}_READINGS, {kept} * sizeof(float));
        out[0] = {region};
        out[1] = (float){name}_step(&state, row{measured}, out + 2);
        memcpy(out + 2 + {name}_INPUTS, &state, {kept} * sizeof(float));
    }}
    LEAVE;
}}
"""
)


def compile_c(*command: object) -> None:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, ""), done.stderr


def for_cortex_m4(source: Path, optimisation: str) -> tuple[list[str], list[int]]:
    """The undefined symbols, and the bytes of text, data and bss."""
    target = source.with_suffix(".o")
    compile_c(*CORTEX_M4, *STRICT, "-ffp-contract=fast", optimisation, "-c", source, "-o", target)
    undefined = subprocess.check_output(["arm-none-eabi-nm", "-uj", target], text=True).split()
    sizes = subprocess.check_output(["arm-none-eabi-size", target], text=True).splitlines()[1].split()
    return undefined, list(map(int, sizes[:3]))


class CompiledC:
    """A row is the model's input: the plant's states or readings, the struct, and the measured parameters."""

    def __init__(self, model: Model, source: Path, build: str) -> None:
        self.model, system, name = model, model.system, source.stem
        self._kept = system.x.size - system.dynamics.size
        measured = f", row + {system.x.size}" * bool(system.domain.measured)
        has_test = f"{name}_in_region" in source.read_text()
        region = f"(float){name}_in_region(&state, row{measured})" if has_test else "0.0f"
        driver, library = source.with_name("driver.c"), source.with_name(f"{name}-{build}.so")
        width = system.model_input.size
        driver.write_text(
            _DRIVER.format(name=name, measured=measured, kept=self._kept, width=width, region=region)
        )
        compile_c(*BUILDS[build], *STRICT, "-shared", "-fPIC", source, driver, "-o", library)
        self._library = ctypes.CDLL(str(library))

    def start(self, row: Array) -> Array:
        given, kept = np.array(row, np.float32), np.empty(self._kept, np.float32)
        self._library.start(given.ctypes, kept.ctypes)
        return kept.astype(float)

    def __call__(self, rows: Array) -> tuple[Array, Array, Array, Array]:
        """What the region test says, what the step returns, the input to apply, and the struct afterwards."""
        given, count = np.ascontiguousarray(rows, np.float32), len(self.model.system.inputs)
        out = np.empty((len(rows), 2 + count + self._kept), np.float32)
        self._library.run(ctypes.c_long(len(rows)), given.ctypes, out.ctypes)
        return out[:, 0] == 1, out[:, 1] == 1, *np.split(out[:, 2:].astype(float), [count], axis=1)

    def errors(self, points: Array) -> Array:
        """The greatest, in the command and then the memory, from the loop that the proof takes for ideal."""
        system, count = self.model.system, len(self.model.system.inputs)
        ideal = system.under(
            self.model.controller, graph.concat(filter(None, [system.u, system.next_memory]))
        )
        both = Function(system.domain.variables, [ideal, system.sensed(system.model_input)])(points)
        _, _, applied, kept = self(both[:, ideal.size :])
        found = np.hstack([kept[:, -count:] if system.delay else applied, kept[:, : ideal.size - count]])
        return np.abs(found - both[:, : ideal.size]).max(axis=0)
