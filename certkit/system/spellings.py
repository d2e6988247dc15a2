"""Functions of MATLAB, numpy, C and textbooks that expressions lack, and what to write for them."""

# Each formula is exact, for the arguments (x), (x, y) or (x, low, high); or (y, x) in the kin of atan2.
FORMULAS = {
    "arcsin": "asin(x)",
    "arccos": "acos(x)",
    "arctan arctg atn": "atan(x)",
    "arctan2": "atan2(y, x)",
    "tg": "tan(x)",
    "cot ctg cotan": "cos(x)/sin(x)",
    "sec": "1/cos(x)",
    "csc cosec": "1/sin(x)",
    "asec arcsec": "acos(1/x)",
    "acsc arccsc": "asin(1/x)",
    "sind": "sin(x*pi/180)",
    "cosd": "cos(x*pi/180)",
    "tand": "tan(x*pi/180)",
    "cotd": "cos(x*pi/180)/sin(x*pi/180)",
    "secd": "1/cos(x*pi/180)",
    "cscd": "1/sin(x*pi/180)",
    "asind": "asin(x)*180/pi",
    "acosd": "acos(x)*180/pi",
    "atand": "atan(x)*180/pi",
    "atan2d": "atan2(y, x)*180/pi",
    "sinpi": "sin(pi*x)",
    "cospi": "cos(pi*x)",
    "deg2rad radians": "x*pi/180",
    "rad2deg degrees": "x*180/pi",
    "coth": "1/tanh(x)",
    "sech": "1/cosh(x)",
    "csch cosech": "1/sinh(x)",
    "asinh arcsinh arsinh": "log(x + sqrt(x^2 + 1))",
    "acosh arccosh arcosh": "log(x + sqrt(x^2 - 1))",
    "atanh arctanh artanh": "log((1 + x)/(1 - x))/2",
    "log2 lb ld": "log(x)/log(2)",
    "log1p": "log(1 + x)",
    "exp2 pow2": "2^x",
    "exp10": "10^x",
    "expm1": "exp(x) - 1",
    "erfc": "1 - erf(x)",
    "pow power": "x^y",
    "hypot": "sqrt(x^2 + y^2)",
    "fabs absolute": "abs(x)",
    "sgn signum": "sign(x)",
    "copysign": "abs(x)*sign(y)",
    "fmin minimum": "min(x, y)",
    "fmax maximum": "max(x, y)",
    "clamp constrain": "clip(x, low, high)",
    "relu": "max(x, 0)",
    "sigmoid expit logistic": "1/(1 + exp(-x))",
    "softplus": "log(1 + exp(x))",
}
# These have more than one convention, or no formula that holds everywhere.
ADVICE = {
    "lg log": "log10(x) for base 10, log(x)/log(2) for base 2, or log(x) for base e",
    "sat saturate saturation": "clip(x, low, high), such as clip(x, -1, 1)",
    "deadzone dz": "x - clip(x, low, high)",
    "sinc": "sin(x)/x, or sin(pi*x)/(pi*x) as in MATLAB and numpy; neither is defined at 0",
    "acot arccot": "atan(1/x) as in MATLAB, or pi/2 - atan(x) for values from 0 to pi",
    "sqr square": "x^2 for the square",
    "cbrt nthroot": "sign(x)*abs(x)^(1/n) for an odd root, which is not defined at 0",
    "norm": "sqrt(x^2 + y^2), with a term for each entry",
    "heaviside step": "(1 + sign(x))/2",
    "wraptopi": "atan2(sin(x), cos(x))",
    "mod rem fmod remainder floor ceil ceiling round fix trunc": (
        "the model without it, since no formula gives its jumps; atan2(sin(x), cos(x)) wraps an angle"
    ),
}
_BY_NAME = {name: text for names, text in (FORMULAS | ADVICE).items() for name in names.split()}


def formula_for(name: str) -> str | None:
    return _BY_NAME.get(name.lower())
