"""The readers, without the guard, against onnxruntime and onnx's reference evaluator.

Each example draws a node for every version of an operator and every element type that the version allows.
CERTKIT_ONNX_EXAMPLES sets the length of a longer campaign.
"""

import inspect
import os
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from onnx import TensorProto, defs, helper, numpy_helper, printer
from onnx.reference import ReferenceEvaluator

from certkit import graph
from certkit.errors import InputError
from certkit.onnx import guard
from certkit.onnx.elements import REALS, TYPES
from certkit.onnx.schema import OPSETS
from certkit.onnx.table import READERS
from certkit.onnx.tensor import from_node
from certkit.onnx.trace import Tracer
from tests.support.onnx_cases import CASES, Draw
from tests.support.onnx_files import onnxruntime_session

EXAMPLES = int(os.environ.get("CERTKIT_ONNX_EXAMPLES", "10"))
ON_INTEGERS_ONLY = {"Mod", "Range", "Not", "And", "Or"}


def versions(operator):
    """Each schema of an operator, with the opsets of ours in which it holds."""
    domain, _, name = operator.rpartition(".")
    found = {}
    for opset in OPSETS[domain]:
        if defs.has(name, opset, domain):
            schema = defs.get_schema(name, opset, domain)
            found.setdefault(schema.since_version, (schema, []))[1].append(opset)
    return list(found.values())


def element_types(schema):
    formal = schema.outputs[0] if schema.name.startswith(("Constant", "Where")) else schema.inputs[0]
    (names,) = [r.allowed_type_strs for r in schema.type_constraints if r.type_param_str == formal.type_str]
    return [kind for kind in TYPES if f"tensor({TensorProto.DataType.Name(kind).lower()})" in names]


def drawn_model(draw):
    """A model of one node and a cast of one of its results, and its inputs. Other operands are stored."""
    operands, attributes = CASES[draw.operator](draw)
    domain, _, operator = draw.operator.rpartition(".")
    names = ["" if operand is None else f"a{place}" for place, operand in enumerate(operands)]
    feed, stored, declared = {}, [], []
    for name, operand in zip(names, operands, strict=True):
        if name:
            tensor = numpy_helper.from_array(operand, name)
            if tensor.data_type in REALS and draw.random.random() < (0.7 if name == "a0" else 0.3):
                feed[name] = operand
                declared.append(helper.make_tensor_value_info(name, tensor.data_type, operand.shape))
            else:
                stored.append(tensor)
    results = [f"r{place}" for place in range(draw.outputs)]
    nodes = [helper.make_node(operator, names, results, domain=domain, **attributes)]
    nodes.append(helper.make_node("Cast", [draw.pick(results)], ["y"], to=TensorProto.DOUBLE))
    output = helper.make_tensor_value_info("y", TensorProto.DOUBLE, None)
    opsets = {"": 17} | {domain: draw.opset}
    imports = [helper.make_opsetid(*entry) for entry in opsets.items()]
    body = helper.make_graph(nodes, "case", declared, [output], stored)
    return helper.make_model(body, opset_imports=imports, ir_version=10), feed


def by_onnxruntime(model, feed):
    return onnxruntime_session(model.SerializeToString()).run(None, feed)[0]


def by_reference(model, feed):
    return ReferenceEvaluator(model).run(None, feed)[0]


def reference_is_mistaken(model, draw):
    """Where it departs from the specification. onnxruntime and the guard's restatement stand in for it."""
    node, stored = model.graph.node[0], {t.name: numpy_helper.to_array(t) for t in model.graph.initializer}
    return {
        "BatchNormalization": draw.opset < 14,
        "Softmax": draw.opset < 13,
        "LogSoftmax": draw.opset < 13,
        "PRelu": draw.opset < 7,
        "Scaler": draw.kind not in REALS,
        "Slice": len(node.input) == 5 and "a1" in stored and (stored["a1"] == -9).any(),
        "Unsqueeze": draw.opset < 13 and len(node.attribute[0].ints if node.attribute else ()) > 1,
    }.get(node.op_type, {"broadcast", "axis"} <= {attribute.name for attribute in node.attribute})


def confirmations(draw):
    """The oracles that ran the drawn node and agree with its reading, or None if it is refused."""
    model, feed = drawn_model(draw)
    point = np.concatenate([[0.0], *(operand.astype(float).ravel() for operand in feed.values())])
    x, ends = graph.variable("x", point.size), np.cumsum([1, *(operand.size for operand in feed.values())])
    inputs = {
        name: from_node(x)[start : start + operand.size].reshape(operand.shape)
        for (name, operand), start in zip(feed.items(), ends, strict=False)
    }
    try:
        tracer = Tracer(model, Path("case.onnx"))
        traced = tracer.run("y", inputs)
    except InputError:
        return None
    result = traced["y"]
    read = graph.evaluate([result.node()], {x: point})[0] if result.size else np.empty(0)
    kinds = {tracer.types[name] for name in (*model.graph.node[0].input, *traced)} & set(REALS)
    tolerance = (
        8 * max(2.0 ** -min(REALS[kind].bits, 21) for kind in kinds) * (1 + np.abs(read).max(initial=0))
    )
    if "Cast" in draw.operator and result.is_constant:
        tolerance = 0
    agreeing = []
    for oracle in (by_onnxruntime, by_reference):
        if oracle is by_onnxruntime or not reference_is_mistaken(model, draw):
            try:
                with warnings.catch_warnings(action="ignore"):
                    expected = oracle(model, feed)
            except Exception:  # It lacks this opset or type.
                continue
            case = f"{oracle.__name__} on {printer.to_text(model)} at {draw.opset}: {feed}"
            assert result.shape == expected.shape, case
            np.testing.assert_allclose(read, expected.ravel(), rtol=0, atol=tolerance, err_msg=case)
            agreeing.append(oracle)
    underflows = (draw.operator, draw.kind) == ("ReduceProd", TensorProto.FLOAT16)
    if read.any() and not result.is_constant and not underflows:
        guard.compare(tracer, "y", traced, x, result.node())  # It must let a right reading pass.
    return agreeing


def test_every_operator_has_a_strategy():
    assert CASES.keys() == READERS.keys()


@pytest.mark.parametrize("operator", sorted(READERS))
def test_the_reader_agrees_or_refuses(operator):
    drawn, read, confirmed = Counter(), Counter(), Counter()
    choices = [(opsets, element_types(schema)) for schema, opsets in versions(operator)]

    @settings(max_examples=EXAMPLES, deadline=None, derandomize=True, phases=[Phase.generate])
    @given(st.randoms(use_true_random=True))
    def check(random):
        for opsets, kinds in choices:
            for kind in kinds * max(1, 6 // (len(choices) * len(kinds))):
                agreeing = confirmations(Draw(random, operator, random.choice(opsets), kind))
                if (kind in REALS) != (operator in ON_INTEGERS_ONLY):
                    drawn[opsets[0]] += 1
                    read[opsets[0]] += agreeing is not None
                    confirmed.update(agreeing or [])

    check()
    assert all(read[version] >= count / 3 for version, count in drawn.items()), (read, drawn)
    assert confirmed[by_onnxruntime]
    assert confirmed[by_reference]


@pytest.mark.parametrize("operator", sorted(READERS))
def test_defaults_are_those_of_every_version(operator):
    parameters = inspect.signature(READERS[operator]).parameters
    assert versions(operator)
    for schema, _ in versions(operator):
        for name, attribute in schema.attributes.items():
            # A reader whose default is None chooses by the opset, and one that lacks the name refuses it.
            if attribute.default_value.type and name in parameters and parameters[name].default is not None:
                default = helper.get_attribute_value(attribute.default_value)
                assert parameters[name].default == (default.decode() if type(default) is bytes else default)
