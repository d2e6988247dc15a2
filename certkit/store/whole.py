"""A whole number in JSON, however it is spelt: `Whole[int]`, `Whole[Literal[1]]` and so on."""

from typing import Annotated, Any

from pydantic import BeforeValidator


def as_whole(value: Any) -> Any:
    """3.0 as 3, and anything else as it is."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


# Put limits inside the brackets, or the JSON Schema loses them.
type Whole[Integer] = Annotated[Integer, BeforeValidator(as_whole)]
