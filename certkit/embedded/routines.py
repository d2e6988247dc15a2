"""The C functions that the code calls in place of a library's. docs/theorem.md derives their errors.

Each comparison is written so that NaN takes a safe branch, and every loop has a fixed length.
"""

import math
import re
from collections.abc import Iterable, Mapping

from certkit.embedded import float32
from certkit.embedded.tables import TABLES, TERMS, WIDTH, table

TWO_PI, HALF_PI, LOG_2 = float32.nearest([2 * math.pi, math.pi / 2, math.log(2)]).tolist()
MOST_TURNS = 2**12  # Of the argument of sin or cos.
MOST_EXPONENT = 80  # Of the size of exp's argument.
EXP_FACTORS = float32.nearest([math.exp(2**k) for k in range(6, -1, -1)]).tolist()
_NUMBERS_A_LINE = 4


def literal(value: float) -> str:
    """In hexadecimal, which no compiler rounds."""
    return re.sub(r"\.?0*p", "p", (float(value) + 0.0).hex()) + "f"


def array(name: str, values: Iterable[float]) -> str:
    texts = list(map(literal, values))
    lines = (", ".join(texts[k : k + _NUMBERS_A_LINE]) for k in range(0, len(texts), _NUMBERS_A_LINE))
    return f"static const float {name}[{len(texts)}] = {{\n    " + ",\n    ".join(lines) + "\n};"


def _lookup(name: str, argument: str) -> str:
    return f"piecewise({name}_rows, {TABLES[name][0]}, {argument})"


def _routine(name: str, body: str) -> dict[str, str]:
    head = f"static float {name}_of(float given)"
    return {f"{name}_of": f"{head}\n{{\n    float x = rounded(given);\n    {body}\n}}"}


def _odd(name: str, of_size: str) -> dict[str, str]:
    return _routine(name, f"const float a = absolute(x), y = {of_size};\n    return x < 0.0f ? -y : y;")


def routines_for(code: str) -> list[str]:
    return used_by(
        code, {f"{name}_rows": array(f"{name}_rows", table(name).flat) for name in TABLES} | _TEXTS
    )


_TEXTS = {
    "is_finite": "static int is_finite(float x) { return x >= -FLT_MAX && x <= FLT_MAX; }",
    "exp_factors": array("exp_factors", EXP_FACTORS),
    "absolute": "static float absolute(float x) { return x < 0.0f ? -x : x; }",
    "larger": "static float larger(float a, float b) { return a > b ? a : b; }",
    "smaller": "static float smaller(float a, float b) { return a < b ? a : b; }",
    "rounded": """\
/* Keeps a product from being fused into a sum whose rounding must be known. */
static float rounded(float x)
{
    volatile float kept = x;
    return kept;
}""",
    "dense": """\
/* Knuth's two-sum finds what each addition loses, so a row's sum is as good as rounded once. */
static void dense(const float *weights, long rows, long columns, const float *x, float *y)
{
    for (long row = 0; row < rows; row++) {
        float sum = 0.0f, lost = 0.0f;
        for (long k = 0; k < columns; k++) {
            const float term = rounded(*weights++ * x[k]), next = sum + term, taken = next - sum;
            lost += (sum - (next - taken)) + (term - taken);
            sum = next;
        }
        y[row] = sum + lost;
    }
}""",
    "piecewise": f"""\
static float piecewise(const float *rows, int count, float t)
{{
    int row = 0;
    float length = {literal(32 * WIDTH)};
    for (int stride = 32; stride > 0; stride /= 2, length *= 0.5f) {{
        if (t >= length && row + stride < count) {{
            t -= length;
            row += stride;
        }}
    }}
    t = smaller(t, {literal(WIDTH)});
    float y = rows[{TERMS} * row + {TERMS - 1}];
    for (int k = {TERMS - 2}; k >= 0; k--) y = y * t + rows[{TERMS} * row + k];
    return y;
}}""",
    "less_turns": f"""\
static float less_turns(float a)
{{
    float turns = {literal(TWO_PI * MOST_TURNS / 2)};
    for (int k = {MOST_TURNS // 2}; k > 0; k /= 2, turns *= 0.5f) {{
        if (a >= turns) a -= turns;
    }}
    return a;
}}""",
    **_odd("tanh", _lookup("tanh", "a")),
    **_odd("erf", _lookup("erf", "a")),
    **_odd("atan", f"a > 1.0f ? {literal(HALF_PI)} - {_lookup('atan', '1.0f / a')} : {_lookup('atan', 'a')}"),
    **_odd("sin", _lookup("sin", "less_turns(a)")),
    **_routine("cos", f"return {_lookup('cos', 'less_turns(absolute(x))')};"),
    **_routine("elu", f"return x > 0.0f ? x : {_lookup('elu', '-x')};"),
    **_routine("softplus", f"return larger(x, 0.0f) + {_lookup('softplus', 'absolute(x)')};"),
    **_routine(
        "exp",
        f"""float a = smaller(absolute(x), {MOST_EXPONENT}.0f), y = 1.0f, part = 64.0f;
    for (int k = 0; k < 7; k++, part *= 0.5f) {{
        if (a >= part) {{
            a -= part;
            y *= exp_factors[k];
        }}
    }}
    y *= {_lookup("exp", "a")};
    return x < 0.0f ? 1.0f / y : y;""",
    ),
    **_routine(
        "log",
        f"""static const float powers[7] = {{0x1p64f, 0x1p32f, 0x1p16f, 0x1p8f, 0x1p4f, 0x1p2f, 0x1p1f}};
    float exponent = 0.0f, part = 64.0f;
    if (x < 1.0f) {{
        x *= 0x1p126f;
        exponent = -126.0f;
    }}
    for (int k = 0; k < 7; k++, part *= 0.5f) {{
        if (x >= powers[k]) {{
            x /= powers[k];
            exponent += part;
        }}
    }}
    return exponent * {literal(LOG_2)} + {_lookup("log", "x - 1.0f")};""",
    ),
    "power_of": """\
static float power_of(float x, float exponent)
{
    const float a = absolute(x);
    return a < 0x1p-126f ? 0.0f : exp_of(exponent * log_of(a));
}""",
}


def used_by(code: str, definitions: Mapping[str, str]) -> list[str]:
    """Only those that `code` needs, since compilers warn of the others. Each may use earlier ones."""
    words, needed = set(re.findall(r"\w+", code)), []
    for name, text in reversed(list(definitions.items())):
        if name in words:
            needed.append(text)
            words.update(re.findall(r"\w+", text))
    return needed[::-1]
