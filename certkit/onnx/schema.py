"""Holds each node to the specification of its operator at the file's opset, as `onnx.defs` gives it."""

from collections.abc import Sequence
from functools import cache

from onnx import IR_VERSION, AttributeProto, ModelProto, NodeProto, TensorProto, defs

from certkit.onnx.elements import TYPES
from certkit.onnx.source import quoted
from certkit.onnx.tensor import Refusal

__all__ = ["OPSETS", "ModelProto", "domain_of", "opsets_of", "result_type"]

# The versions that the readers have been held against. A later one may give an operator another meaning.
OPSETS = {"": range(6, 30), "ai.onnx.ml": range(1, 6)}
_NEWEST_FORMAT = 14
# Runtimes differ on whether 2 is true.
_FLAGS = {"allowzero", "broadcast", "fmod", "is_test", "keepdims", "noop_with_empty_axes", "spatial"}
_FLAGS |= {"training_mode", "transA", "transB"}
_BY_NAME = {f"tensor({TensorProto.DataType.Name(kind).lower()})": kind for kind in TYPES}
_ATTRIBUTE_TYPES = {
    getattr(AttributeProto, name): getattr(defs.OpSchema.AttrType, name)
    for name in ("FLOAT", "FLOATS", "INT", "INTS", "STRING", "TENSOR")
}
_OPTION = defs.OpSchema.FormalParameterOption


def domain_of(name: str) -> str:
    return "" if name == "ai.onnx" else name


def opsets_of(message: ModelProto) -> dict[str, int]:
    """The version of each domain that we read."""
    if message.ir_version > min(_NEWEST_FORMAT, IR_VERSION):
        raise Refusal(f"its format (IR version {message.ir_version}) is newer than we know; upgrade certkit")
    opsets: dict[str, int] = {}
    for entry in message.opset_import:
        if (domain := domain_of(entry.domain)) in OPSETS:
            if opsets.setdefault(domain, entry.version) != entry.version:
                raise Refusal("it must declare one opset, not several; export it again")
            if entry.version not in (known := OPSETS[domain]):
                raise Refusal(
                    f"it uses {domain or 'ONNX'} opset {entry.version}, and certkit knows {known[0]} to "
                    f"{known[-1]}; export it with one of those"
                )
    if "" not in opsets:
        raise Refusal("it must declare one opset; export it again")
    return opsets


@cache
def _schema(operator: str, domain: str, opset: int) -> defs.OpSchema:
    if not defs.has(operator, opset, domain):
        raise Refusal(f"opset {opset} has no such operator; export the network again")
    return defs.get_schema(operator, opset, domain)


@cache
def _allowed(schema: defs.OpSchema, variable: str) -> list[int]:
    names = {rule.type_param_str: rule.allowed_type_strs for rule in schema.type_constraints}
    return [_BY_NAME[name] for name in names.get(variable, [variable]) if name in _BY_NAME]


def result_type(node: NodeProto, opsets: dict[str, int], given: Sequence[int]) -> int:
    """The element type of a valid node's first output. `given` has its inputs' types, or 0 where absent."""
    domain = domain_of(node.domain)
    opset = opsets.get(domain, 0)
    schema = _schema(node.op_type, domain, opset)
    invalid = f"which opset {opset} does not allow; export the network again"
    if not schema.min_input <= len(given) <= schema.max_input or len(node.output) > schema.max_output:
        raise Refusal(f"it has {len(given)} input(s) and {len(node.output)} output(s), {invalid}")
    specified = schema.attributes if node.attribute else {}
    for attribute in node.attribute:
        known = specified.get(attribute.name)
        wrong = attribute.ref_attr_name or (attribute.name in _FLAGS and attribute.i not in (0, 1))
        if wrong or known is None or known.type != _ATTRIBUTE_TYPES.get(attribute.type):
            raise Refusal(f"it has an attribute {quoted(attribute.name)}, or a value of it, {invalid}")
    bound: dict[str, int] = {}
    formals = schema.inputs
    for place, kind in enumerate(given):
        formal = formals[min(place, len(formals) - 1)]
        if not kind and formal.option == _OPTION.Optional:
            continue
        if kind not in _allowed(schema, formal.type_str) or bound.setdefault(formal.type_str, kind) != kind:
            found = f"of type {TensorProto.DataType.Name(kind).lower()}" if kind else "missing"
            raise Refusal(f"its input {quoted(formal.name)} is {found}, {invalid}")
    variable = schema.outputs[0].type_str
    allowed = _allowed(schema, variable)
    result = bound.get(variable) or (allowed[0] if len(allowed) == 1 else _stated_type(node))
    if result not in allowed:
        raise Refusal("it makes a quantised or other unsupported type; export the network with floats")
    return result


def _stated_type(node: NodeProto) -> int:
    """The type that the attributes of Cast, Constant or ConstantOfShape give."""
    for attribute in node.attribute:
        if attribute.name in ("to", "value"):
            return attribute.i if attribute.name == "to" else attribute.t.data_type
        if attribute.name in ("value_int", "value_ints"):
            return TensorProto.INT64
    return TensorProto.FLOAT
