"""The tables and keys of a system file. Every number is held as the text of an expression."""

import re
from typing import Annotated, Any, ClassVar, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictBool,
    ValidationError,
    model_validator,
)

from certkit.errors import InputError
from certkit.system.names import quoted, suggestion

SYSTEM_FORMAT = 2
MAX_DELAY = 50

_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1f\x7f-\x9f\ud800-\udfff]")


def _expression(value: Any) -> str:
    if isinstance(value, float) or (type(value) is int and value.bit_length() > 1024):
        raise ValueError("the number is not finite; give a finite one, however large")
    if type(value) not in (int, str):
        raise ValueError('expected a number, or an expression in quotes such as "2*pi"')
    return str(value)


def _condition(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError('expected one condition in quotes, such as "abs(x) <= 1 and v >= 0"')
    return value


def _pair(value: Any) -> tuple[str, str]:
    if not isinstance(value, list) or len(value) != 2:
        raise ValueError("expected a range; write [low, high], with a point in decimals")
    return _expression(value[0]), _expression(value[1])


def _label(value: Any) -> str:
    if not isinstance(value, str) or len(value) > 200 or _CONTROL.search(value):
        raise ValueError("expected text in quotes, of up to 200 characters and with no control codes")
    return " ".join(value.split())


def _format(value: Any) -> int:
    if type(value) is not int or not 1 <= value <= SYSTEM_FORMAT:
        raise ValueError(
            f"this certkit reads formats up to {SYSTEM_FORMAT}; upgrade it, or correct the number"
        )
    return value


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


Expression = Annotated[str, BeforeValidator(_expression)]
Expressions = Annotated[list[Expression], BeforeValidator(_listed), Field(min_length=1)]
ConditionText = Annotated[str, BeforeValidator(_condition)]
Range = Annotated[tuple[str, str], BeforeValidator(_pair)]
Label = Annotated[str, BeforeValidator(_label)]
Names = Annotated[list[str], BeforeValidator(_listed)]
Count = Annotated[int, Field(gt=0, le=10**9, strict=True)]


class Table(BaseModel):
    """`short_form` is the key that a value stands for when it is given in place of the table."""

    model_config = ConfigDict(frozen=True, defer_build=True)
    short_form: ClassVar[str | None] = None

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return {cls.short_form: value} if cls.short_form else value
        keys = [field.alias or name for name, field in cls.model_fields.items()]
        for key in value:
            if key not in keys:
                raise ValueError(f"unknown key {quoted(key)}; {suggestion(key, keys)}")
        return value


class Quantity(Table):
    short_form = "range"
    range: Range
    unit: Label | None = None


class StateEntry(Quantity):
    periodic: StrictBool = False


class Disturbance(Quantity):
    nominal: Expression | None = None


class Parameter(Table):
    short_form = "nominal"
    nominal: Expression
    range: Range | None = None
    unit: Label | None = None
    measured: StrictBool = False


class MemoryEntry(Quantity):
    next: Expression


class EquilibriumTable(Table):
    values: dict[str, Expression] = {}
    solve: Names = []


def _equilibrium(table: Any) -> Any:
    if not isinstance(table, dict):
        return table
    values = dict(table)
    return {"solve": values.pop("solve", []), "values": values}


class PolicyTable(Table):
    observation: Expressions | None = None
    action: Expressions | None = None
    output: str | None = None
    output_size: Count | None = None


class Require(Table):
    initial: dict[str, Range] = {}
    settle: dict[str, Expression] = {}
    always: ConditionText | None = None
    horizon: Expression | None = None
    at_the_horizon: ConditionText | None = Field(default=None, alias="finally")


class Time(Table):
    model: str = "continuous"
    sample_time: Expression | None = None
    delay: Annotated[int, Field(ge=0, le=MAX_DELAY, strict=True)] = 0


class ControllerTable(Table):
    arithmetic: Literal["real", "float32"] = "real"


class Cost(Table):
    running: Expression


class SimulationTable(Table):
    step: Expression | None = None
    steps: Count | None = None
    horizon: Expression | None = None
    wrap: Names = []
    clip: Names = []
    tolerance: Expression | None = None
    dwell: Count | None = None


class SystemFile(Table):
    format: Annotated[int, BeforeValidator(_format)] = SYSTEM_FORMAT
    name: Label = "unnamed"
    description: Label = ""
    parameters: dict[str, Parameter] = {}
    states: Annotated[dict[str, StateEntry], Field(min_length=1)]
    inputs: dict[str, Quantity] = {}
    disturbances: dict[str, Disturbance] = {}
    definitions: dict[str, Expression] = {}
    dynamics: dict[str, Expression]
    sensors: dict[str, Expression] = {}
    memory: dict[str, MemoryEntry] = {}
    controller: ControllerTable = Field(default_factory=ControllerTable)
    equilibrium: Annotated[EquilibriumTable, BeforeValidator(_equilibrium)] = Field(
        default_factory=EquilibriumTable
    )
    time: Time = Field(default_factory=Time)
    policy: PolicyTable = Field(default_factory=PolicyTable)
    require: Require = Field(default_factory=Require)
    cost: Cost | None = None
    simulation: SimulationTable = Field(default_factory=SimulationTable)


def read_tables(document: dict[str, Any]) -> SystemFile:
    try:
        # A later format may have other keys, and its number is then the thing to report.
        _format(document.get("format", SYSTEM_FORMAT))
        return SystemFile.model_validate(document)
    except ValidationError as error:
        raise InputError(_explain(error.errors()[0])) from None
    except ValueError as error:
        raise InputError(f"format: {error}") from None


def _explain(error: Any) -> str:
    keys = [key for key in error["loc"] if isinstance(key, str)]
    if keys[:2] == ["equilibrium", "values"]:
        del keys[1]
    keys = [key if key.isprintable() and len(key) < 40 else quoted(key) for key in keys]
    if keys and keys[0] not in ("name", "description"):
        keys[0] = f"[{keys[0]}]"
    place = " ".join(keys)
    if error["type"] in ("missing", "too_short"):
        return f"{place} is missing or empty; add it (`certkit systems pendulum` prints an example)"
    if error["type"] in ("dict_type", "model_type"):
        return f"{place}: expected a table; write its entries as key = value"
    cause = str(error["ctx"]["error"]) if error["type"] == "value_error" else error["msg"]
    cause = cause.replace("Input should be", "expected")
    return f"{place}: {cause}" if place else cause
