"""Finds trainers through their entry points, and puts their settings together."""

import difflib
from collections.abc import Iterable, Mapping
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from certkit.errors import InputError, require_type
from certkit.files import read_text
from certkit.system.document import MAX_FILE_BYTES, read_document
from certkit.system.system import System
from certkit.training.trainer import Settings, Trainer

GROUP = "certkit.trainers"


def trainer_names() -> list[str]:
    return sorted(entry_points(group=GROUP).names)


def find_trainer(name: str | type[Trainer]) -> type[Trainer]:
    if isinstance(name, type) and issubclass(name, Trainer):
        return name
    require_type(name, str, "a method", "give a trainer's name, or a subclass of certkit.Trainer")
    assert isinstance(name, str)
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


def make_settings(
    trainer: type[Trainer], system: System, preset: str | None, changes: Mapping[str, Any] | None
) -> Settings:
    """The trainer's defaults, then the preset, then `changes`. Each must take effect on this system."""
    require_type(changes, Mapping | None, "the settings", "give a dict of them by name")
    require_type(preset, str | None, "a preset", "give its name")
    settings, defaults = _validated(trainer, preset, changes or {}), trainer.settings_type.model_fields
    for name in sorted(trainer.unread(system, settings) & settings.model_fields_set):
        if getattr(settings, name) != defaults[name].default:
            raise InputError(
                f"the setting {name} would have no effect: with the other settings, this trainer does "
                "not read it "
                f"for {system.name!r}; leave it out (--list-settings shows those that it reads)"
            )
    return settings


def with_family(changes: Mapping[str, Any] | None, certificate: str | None) -> Mapping[str, Any] | None:
    """The settings, with the family that was given beside them."""
    if certificate is None or not isinstance(changes, Mapping | None):
        return changes
    if changes and changes.get("certificate", certificate) != certificate:
        raise InputError("the settings name another family than --certificate; keep one")
    return {**(changes or {}), "certificate": certificate}


def _validated(trainer: type[Trainer], preset: str | None, changes: Mapping[str, Any]) -> Settings:
    presets = {"default": {}, **trainer.presets}
    if preset is not None and preset not in presets:
        raise InputError(f"this trainer has no preset {preset!r}; {_choices(preset, presets)}")
    try:
        return trainer.settings_type.model_validate({**presets[preset or "default"], **changes})
    except ValidationError as error:
        first = error.errors()[0]
        name = str(first["loc"][0]) if first["loc"] else ""
        if first["type"] in ("list_type", "tuple_type") and len(first["loc"]) == 1:
            return _validated(trainer, preset, {**changes, name: [first["input"]]})  # A list of one.
        if (first["type"], name) == ("extra_forbidden", "certificate"):
            raise InputError(
                "this trainer has no choice of V; train without one, then give its model to `certkit "
                "certify --certificate`"
            ) from None
        if first["type"] == "extra_forbidden":
            known = trainer.settings_type.model_fields
            raise InputError(f"this trainer has no setting {name!r}; {_choices(name, known)}") from None
        subject = f"the setting {name} = {first['input']!r} is" if name else "the settings are"
        raise InputError(f"{subject} not valid: {first['msg'].removeprefix('Value error, ')}") from None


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
