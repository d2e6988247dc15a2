"""A whole number in JSON, however it is spelt: `Whole[int]`, `Whole[Literal[1]]` and so on."""

from typing import Annotated, Any, TypeVar

from pydantic import BeforeValidator


def as_whole(value: Any) -> Any:
    """3.0 as 3, and anything else as it is."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


# Put limits inside the brackets, or the JSON Schema loses them.
# Plain aliases, since pydantic would name each use of a `type` in the schema.
Integer = TypeVar("Integer")
Whole = Annotated[Integer, BeforeValidator(as_whole)]
