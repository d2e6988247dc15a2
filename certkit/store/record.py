"""What all records of a stored file have in common."""

from pydantic import BaseModel, ConfigDict

from certkit.errors import InputError

REMEDY = "write the file again with certkit"


class DamagedError(InputError):
    """A file in the right form whose hash or proof shows that it was changed after it was written."""


class Record(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False, defer_build=True)
