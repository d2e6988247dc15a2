"""Reading and writing models as ONNX files."""

from pathlib import Path

from onnx import helper

from certkit.certificate import Certificate
from certkit.claims.proof import Proof
from certkit.errors import InputError
from certkit.files import PathLike, require_writable, write_atomically
from certkit.float_mode import standard_floats
from certkit.graph import Node
from certkit.model import Model
from certkit.onnx import wiring
from certkit.onnx.metadata import Metadata, describe
from certkit.onnx.network import inputs_of, output_graph
from certkit.onnx.source import MAX_FILE_BYTES, MAX_NODES, load_message, quoted
from certkit.onnx.trace import Tracer
from certkit.onnx.writer import build_message
from certkit.store.subdivision_record import write_side_files
from certkit.system.load import load_system
from certkit.system.system import System


@standard_floats
def read_model(path: PathLike, system: System | PathLike | None = None, *, with_v: bool = True) -> Model:
    """The model in a file. `system` replaces its system."""
    tracer, metadata = _open(path)
    plant = metadata.system() if system is None or metadata.wired else load_system(system)
    metadata.check_names(plant)
    model = _read(tracer, metadata, plant, with_v)
    return model.on(load_system(system), str(path)) if metadata.wired and system is not None else model


def _read(tracer: Tracer, metadata: Metadata, plant: System, with_v: bool) -> Model:
    output = _policy_output(tracer, plant, metadata.wired)
    controller = None if output is None else _controller(tracer, output, plant, metadata.wired)
    if not with_v or (output is not None and "V" not in tracer.outputs):
        claim = metadata.claim() if with_v else None
        return Model(plant, controller, None, None if claim and claim.has_region else claim)
    # V sees the observation only where it shares an input with a policy that does.
    shared = output is not None and set(inputs_of(tracer, output)) & set(inputs_of(tracer, "V"))
    argument = wiring.observation_of(plant) if shared and not metadata.wired else wiring.state_of(plant)
    claim = metadata.claim()
    if claim and claim.has_region and len(claim.centre) != plant.x.size:
        raise InputError(
            f"{tracer.path}: its claim is about {len(claim.centre)} states; write the file again"
        )
    return Model(plant, controller, _certificate(tracer, metadata, argument), claim)


@standard_floats
def read_lyapunov(path: PathLike, system: System) -> Certificate:
    """V from a file of its own, which reads the raw state."""
    tracer, metadata = _open(path)
    metadata.check_names(system)
    return _certificate(tracer, metadata, wiring.state_of(system))


@standard_floats
def read_proof(path: PathLike) -> Proof | None:
    return Metadata(load_message(Path(path)), Path(path)).proof()


@standard_floats
def write_model(model: Model, path: PathLike, *, proof: Proof | None = None, overwrite: bool = False) -> None:
    """Writes the clipped controller as `u` and the certificate as `V`, with the system and the claim."""
    outputs = {}
    if model.controller:
        outputs["u"] = model.system.clip(model.controller)
    if model.certificate:
        outputs["V"] = model.certificate.value
    if not outputs:
        raise InputError(f"{path}: the model has neither a controller nor a V to write; run certkit certify")
    whole, graphs = model.system.domain.of_model_input(list(outputs.values()))
    message = build_message(whole, dict(zip(outputs, graphs, strict=True)))
    helper.set_model_props(message, describe(model, proof))
    pieces = max(len(message.graph.node), len(message.graph.initializer))
    if message.ByteSize() > MAX_FILE_BYTES or pieces > MAX_NODES:
        raise InputError(f"{path}: the model is too large to be read back from ONNX; write it as JSON")
    require_writable(path, overwrite=overwrite)
    write_side_files(proof, path)
    write_atomically(path, message.SerializeToString(), overwrite=overwrite)


def _open(path: PathLike) -> tuple[Tracer, Metadata]:
    message = load_message(Path(path))
    return Tracer(message, Path(path)), Metadata(message, Path(path))


def _listing(tracer: Tracer) -> str:
    return ", ".join(map(quoted, tracer.outputs[:8])) + ", ..." * (len(tracer.outputs) > 8)


def _policy_output(tracer: Tracer, system: System, wired: bool) -> str | None:
    if not system.inputs:
        if "u" in tracer.outputs:
            raise InputError(
                f"{tracer.path} has a controller 'u', but {system.name!r} has no inputs; "
                "use the system that it was made for"
            )
        return None
    named = "u" if wired else system.policy.output
    others = [name for name in tracer.outputs if name != "V"]
    if named is None and ("u" in others or len(others) == 1):
        return "u" if "u" in others else others[0]
    if named in others:
        return named
    if not others:
        raise InputError(
            f"{tracer.path} has only a V, but {system.name!r} needs a controller; "
            "give the policy as the model, and this file with --lyapunov"
        )
    problem = "several outputs" if named is None else f"no output {quoted(named)}"
    raise InputError(
        f"{tracer.path} has {problem}; "
        f"set output under [policy] in the system file to one of {_listing(tracer)}"
    )


def _controller(tracer: Tracer, output: str, system: System, wired: bool) -> Node:
    origin = f"{tracer.path}: the output {quoted(output)}"
    if wired:
        return wiring.checked_controller(
            output_graph(tracer, output, *wiring.state_of(system)), system, origin
        )
    return wiring.controller_from(
        output_graph(tracer, output, *wiring.observation_of(system)), system, origin
    )


def _certificate(tracer: Tracer, metadata: Metadata, argument: tuple[Node, str]) -> Certificate:
    output = "V" if "V" in tracer.outputs else tracer.outputs[0]
    if output != "V" and (len(tracer.outputs) > 1 or output == "u"):
        raise InputError(
            f"{tracer.path} has no output 'V', only {_listing(tracer)}; export V under that name"
        )
    value = wiring.checked_value(output_graph(tracer, output, *argument), f"{tracer.path}")
    return Certificate(value, metadata.certificate_kind())
