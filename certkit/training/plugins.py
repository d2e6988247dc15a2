"""Finds trainers through their entry points, and puts their settings together."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Mapping
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from certkit.errors import InputError
from certkit.files import read_text
from certkit.system.document import MAX_FILE_BYTES, read_document
from certkit.training.trainer import Settings, Trainer

GROUP = "certkit.trainers"


def trainer_names() -> list[str]:
    return sorted(entry_points(group=GROUP).names)


def find_trainer(name: str) -> type[Trainer]:
    found = {entry.value: entry for entry in entry_points(group=GROUP, name=name)}
    if not found:
        raise InputError(f"there is no trainer {name!r}; {_choices(name, trainer_names())}")
    if len(found) > 1:
        raise InputError(f"the trainer {name!r} is both {' and '.join(sorted(found))}; uninstall one")
    (entry,) = found.values()
    try:
        trainer = entry.load()
    except (ImportError, AttributeError) as error:
        raise InputError(f"the trainer {name!r} does not load ({error}); install what it needs") from error
    if not (isinstance(trainer, type) and issubclass(trainer, Trainer)):
        raise InputError(f"the trainer {name!r} ({entry.value}) must be a subclass of certkit's Trainer")
    return trainer


def make_settings(trainer: type[Trainer], preset: str | None, changes: Mapping[str, Any]) -> Settings:
    """The trainer's defaults, then the preset, then `changes`."""
    presets = {"default": {}, **trainer.presets}
    if preset is not None and preset not in presets:
        raise InputError(f"this trainer has no preset {preset!r}; {_choices(preset, presets)}")
    try:
        return trainer.settings_type.model_validate({**presets[preset or "default"], **changes})
    except ValidationError as error:
        first = error.errors()[0]
        name = str(first["loc"][0]) if first["loc"] else ""
        if first["type"] in ("list_type", "tuple_type") and len(first["loc"]) == 1:
            return make_settings(trainer, preset, {**changes, name: [first["input"]]})  # A list of one.
        if first["type"] == "extra_forbidden":
            known = trainer.settings_type.model_fields
            raise InputError(f"this trainer has no setting {name!r}; {_choices(name, known)}") from None
        subject = f"the setting {name} = {first['input']!r} is" if name else "the settings are"
        raise InputError(f"{subject} not valid: {first['msg']}") from None


def read_settings(path: str | Path) -> dict[str, Any]:
    """The `name = value` lines of a TOML file."""
    text = read_text(path, MAX_FILE_BYTES)
    try:
        return read_document(text)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _choices(given: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(given, list(known), n=1)
    return (f"did you mean {close[0]!r}? " if close else "") + f"choose from {', '.join(known)}"
