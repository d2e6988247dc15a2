"""Claims and proofs as JSON. Only their form is validated here: whether they hold is the checker's job."""

import json
from dataclasses import asdict
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any, Literal, NoReturn, TypeVar

from pydantic import Discriminator, Field, Tag, ValidationError

from certkit.claims import CLAIMS, Claim
from certkit.claims.proof import LocalArgument, Proof, Trim
from certkit.errors import InputError
from certkit.store.cells_record import CellsRecord, cells_from_record, cells_to_json
from certkit.store.record import REMEDY, Record
from certkit.store.subdivision_record import SubdivisionRecord, subdivision_to_json, subdivisions_from_records
from certkit.store.whole import Whole
from certkit.system.require_table import MAX_SAMPLES
from certkit.system.terms import MAX_DIMENSION
from certkit.system.time.bounds import MOST_SUBSTEPS, FlowBounds, JourneyBounds, LoopBounds

MAX_MONOMIALS = 100_000
MAX_KEYS = 2_000  # Of an object. No claim has so many conditions.

# Without a limit, each entry of a long list could cost a kilobyte for its own error.
# Plain aliases, since pydantic would name each use of a `type` in the schema.
Entry = TypeVar("Entry")
ByAxis = Annotated[list[Entry], Field(max_length=MAX_DIMENSION, fail_fast=True)]
ByMonomial = Annotated[list[Entry], Field(max_length=MAX_MONOMIALS, fail_fast=True)]
Positive = Annotated[float, Field(gt=0)]
Exponents = ByMonomial[ByAxis[Whole[Annotated[int, Field(ge=0, le=64)]]]]


class ClaimRecord(Record):
    """Every trajectory from {x in the box : V(x) <= level} stays there and does what `kind` says."""

    kind: Literal[tuple(CLAIMS.classes)]  # type: ignore[valid-type]
    level: float | None = Field(description="Null, as are the next two, in a claim about a horizon.")
    equilibrium: ByAxis[float] | None = Field(description="The centre of the target.")
    trapping_level: float | None
    eps: ByAxis[Positive] | None = Field(None, description="The ball's semi-axes.")
    equilibrium_enclosure: ByAxis[Annotated[list[float], Field(min_length=2, max_length=2)]] | None = None
    final_ellipsoid: ByAxis[ByAxis[float]] | None = Field(None, description="Its matrix, about the centre.")
    cells: CellsRecord | None = None


AnySubdivision = Annotated[
    Annotated[SubdivisionRecord, Tag("record")] | Annotated[str, Tag("tree")],
    Discriminator(lambda value: "tree" if isinstance(value, str) else "record"),
]


class FlowRecord(Record):
    """Taylor steps that enclose the flow over a sample, and how far it strays from each."""

    order: Whole[Annotated[int, Field(ge=1, le=4)]]
    substeps: Whole[Annotated[int, Field(ge=1, le=MOST_SUBSTEPS)]]
    padding: list[Positive] = Field(max_length=MAX_DIMENSION * (MAX_DIMENSION + 1), fail_fast=True)


class JourneyRecord(Record):
    """How boxes were followed: the time between two samples, and the most samples that one took."""

    period: str = Field(pattern=r"^[1-9][0-9]{0,400}(/[1-9][0-9]{0,400})?$")
    samples: Whole[Annotated[int, Field(ge=0, le=MAX_SAMPLES)]]
    flow: FlowRecord | None = None


class TrimRecord(Record):
    """Where the loop is at rest, for each value of its parameters."""

    distance: float
    inverse: ByAxis[ByAxis[float]]
    exponents: Exponents
    coefficients: ByAxis[ByMonomial[float]]


class LocalRecord(Record):
    """The contracting ellipsoid, and the polynomial that leads to it from the inner set."""

    metric: ByAxis[ByAxis[float]]
    radius: float
    rate: float
    basis: ByAxis[ByAxis[float]]
    scale: ByAxis[float]
    exponents: Exponents
    coefficients: ByMonomial[float]
    flow: FlowRecord | None = None
    trim: TrimRecord | None = None


class ProofRecord(Record):
    """The data from which a claim can be replayed."""

    backend: str = Field(max_length=200)
    local: LocalRecord | None = None
    flow: FlowRecord | None = None
    rounding: Annotated[list[Positive], Field(max_length=2 * MAX_DIMENSION, fail_fast=True)] | None = Field(
        None, description="Of each input, then each entry of the memory."
    )
    subdivisions: dict[str, AnySubdivision] = Field(description="By condition. In format 1, only its tree.")
    journeys: dict[Literal["initial", "cells"], JourneyRecord] = Field(default_factory=dict)


_CLASSES: dict[type, Any] = {FlowRecord: FlowBounds, TrimRecord: Trim, LocalRecord: LocalArgument}


def parse_json(text: str, origin: str) -> Any:
    """Standard JSON only: no NaN, and no key twice, since readers differ on which one counts."""
    try:
        return json.loads(text, object_pairs_hook=_without_duplicates, parse_constant=_refuse_constant)
    except RecursionError:
        raise InputError(f"{origin}: the JSON is nested too deeply; {REMEDY}") from None
    except ValueError as error:
        raise InputError(f"{origin}: not valid JSON ({error}); {REMEDY}") from None


def _without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(pairs) > MAX_KEYS:
        raise ValueError(f"an object has over {MAX_KEYS:,} keys")
    entries: dict[str, Any] = {}
    for key, value in pairs:
        if key in entries:
            raise ValueError(f"the key {key[:40]!r} appears twice")
        entries[key] = value
    return entries


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a finite number")


def validated[AnyRecord: Record](record: type[AnyRecord], data: Any, origin: str) -> AnyRecord:
    try:
        return record.model_validate(data)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        place = ".".join(map(str, first["loc"]))[:80] or "the top level"
        cause = "should be an object" if first["type"] == "model_type" else first["msg"][:200].lower()
        raise InputError(f"{origin}: at {place!r}: {cause.splitlines()[0]}; {REMEDY}") from None


def claim_to_json(claim: Claim) -> dict[str, Any]:
    if not claim.has_region:
        return {"kind": claim.kind, **dict.fromkeys(["level", "equilibrium", "trapping_level"])}
    return _plain(
        {
            "kind": claim.kind,
            "level": claim.level,
            "equilibrium": claim.centre,
            "trapping_level": claim.trapping_level,
            "eps": claim.eps,
            "equilibrium_enclosure": claim.enclosure,
            "final_ellipsoid": claim.final_ellipsoid,
            **({"cells": cells_to_json(claim.cells)} if claim.cells else {}),
        }
    )


def claim_from_json(data: Any, origin: str = "the stored claim") -> Claim:
    record = validated(ClaimRecord, data, origin)
    eps, enclosure, final = record.eps, record.equilibrium_enclosure, record.final_ellipsoid
    kind: Any = CLAIMS[record.kind]
    if not kind.has_region and all(value is None for name, value in record if name != "kind"):
        return kind()
    if not kind.has_region or record.equilibrium is None or None in (record.level, record.trapping_level):
        raise InputError(f"{origin}: the claim's fields are not those of its kind; {REMEDY}")
    if any(
        part is not None and len(part) != len(record.equilibrium)
        for part in (eps, enclosure, final, *(final or ()))
    ):
        raise InputError(f"{origin}: the claim's vectors differ in length; {REMEDY}")
    return kind(
        record.level,
        record.trapping_level,
        *map(_built, (record.equilibrium, eps, enclosure, final)),
        record.cells and cells_from_record(record.cells, len(record.equilibrium), origin),
    )


def proof_to_json(proof: Proof) -> dict[str, Any]:
    """Large trees are only named: `write_side_files` stores them."""
    journeys = {name: asdict(each) | {"period": str(each.period)} for name, each in proof.journeys.items()}
    return _plain(
        {
            "backend": proof.backend,
            "local": proof.local and asdict(proof.local),
            **asdict(proof.bounds),
            "subdivisions": {name: subdivision_to_json(each) for name, each in proof.subdivisions.items()},
            **({"journeys": journeys} if journeys else {}),
        }
    )


def proof_from_json(data: Any, origin: str = "the stored proof", folder: Path = Path()) -> Proof:
    """`folder` holds any trees that lie beside the file. They are not read here."""
    record = validated(ProofRecord, data, origin)
    subdivisions = subdivisions_from_records(record.subdivisions, folder, origin)
    bounds = LoopBounds(_built(record.flow), _built(record.rounding))
    journeys: dict[str, JourneyBounds] = {
        name: JourneyBounds(Fraction(each.period), each.samples, _built(each.flow))
        for name, each in record.journeys.items()
    }
    return Proof(record.backend, subdivisions, _built(record.local), bounds, journeys)


def _built(value: Any) -> Any:
    """With tuples for lists, and the proof's own classes for records."""
    if isinstance(value, Record):
        return _CLASSES[type(value)](**{name: _built(entry) for name, entry in value})
    return tuple(map(_built, value)) if isinstance(value, list) else value


def _plain(data: dict[str, Any]) -> dict[str, Any]:
    """`data` with lists for tuples and arrays, and Python's numbers for numpy's."""
    return json.loads(json.dumps(data, allow_nan=False, default=lambda value: value.tolist()))
