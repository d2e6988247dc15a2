from fractions import Fraction

import numpy as np
import pytest

from certkit import graph
from certkit.errors import InputError
from certkit.graph.compiled.function import Function

X = graph.variable("x", 3)
POINTS = np.random.default_rng(0).uniform(0.15, 0.85, (50, 3))
PUBLIC = [name for name, operator in graph.OPERATORS.items() if not operator.internal]


def example(name):
    operands = {"clip": (X[0], 0.2 * X[1], 0.5 + 0.2 * X[2]), "where": (X[0] - 0.5, X[1], X[2] ** 2)}
    centred = name in ("relu", "elu", "abs", "sign", "abs_power", "softplus", "atan2")
    default = [X[k] - 0.5 * centred for k in range(graph.OPERATORS[name].arity)]
    data = {"power": Fraction(-7, 3), "abs_power": Fraction(3, 2)}.get(name)
    return graph.apply(name, *operands.get(name, default), data=data)


def numerical_gradient(scalar):
    moved = POINTS[:, None] + 1e-6 * np.stack([np.eye(3), -np.eye(3)])[:, None]
    ahead, behind = graph.evaluate([scalar], {X: moved})[0][..., 0]
    return (ahead - behind) / 2e-6


@pytest.mark.parametrize("name", PUBLIC)
def test_an_operators_derivative_is_the_slope_of_its_value(name):
    (found,) = graph.evaluate([graph.gradient(example(name), X)], {X: POINTS})
    np.testing.assert_allclose(found, numerical_gradient(example(name)), rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("name", PUBLIC)
def test_compiled_values_agree_with_numpy(name):
    outputs = [example(name), graph.gradient(example(name), X)]
    expected = np.hstack(graph.evaluate(outputs, {X: POINTS}))
    np.testing.assert_allclose(Function([X], outputs)(POINTS), expected, rtol=1e-11, atol=1e-13)


def test_gradients_pass_through_layers_and_repeated_entries():
    rng = np.random.default_rng(1)
    mixed = graph.concat([graph.take(X, [2, 0, 0]), 1.0, X[1] * X])
    hidden = graph.tanh(graph.matmul(rng.normal(size=(7, 5)), mixed, transposed=True) + rng.normal(size=5))
    scalar = graph.quadratic_form(rng.normal(size=(5, 5)), hidden)
    found = Function([X], [graph.gradient(scalar, X)])(POINTS)
    np.testing.assert_allclose(found, numerical_gradient(scalar), atol=1e-7)


def test_equal_expressions_are_one_node_and_nothing_is_simplified():
    assert graph.sin(X) + 1 is graph.sin(graph.variable("x", 3)) + 1.0
    assert graph.rational(Fraction("0.1")) is not graph.constant(0.1)
    assert np.isnan(graph.evaluate([0 * graph.log(-X)], {X: POINTS})[0]).all()


def test_exact_values_are_fractions_or_unknown():
    tenth = graph.rational(Fraction("0.1"))
    values = graph.concat(
        [tenth * 3, graph.sin(tenth - tenth) * X[0], graph.sin(tenth), X[0], tenth ** (10**9)]
    )
    assert graph.exact_values(values) == [Fraction(3, 10), 0, None, None, None]


def test_iteration_feeds_outputs_back_and_stops_each_row_on_its_own():
    rate = graph.variable("rate", 1)
    halving = Function([X], [X * rate, 0.1 - X[0]], {rate: [0.5]})
    start = np.array([[1.0, 2.0, 4.0], [64.0, 0.0, 1.0]])
    np.testing.assert_array_equal(halving.iterate(start, 3), start / 8)
    np.testing.assert_array_equal(halving.iterate(start, 9, stop=True), start / [[32], [512]])
    halving.update({rate: [2.0]})
    np.testing.assert_array_equal(halving.iterate(start, 4, every=2)[0], start[0] * [[1], [4], [16]])


WIDE = [[1, 2, 3], [4, 5, 6]]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: graph.apply("cosh", X), "no operator 'cosh'"),
        (lambda: graph.apply("matmul", X, X), "no operator 'matmul'"),
        (lambda: graph.apply("tanh", X, X), "takes 1 operand"),
        (lambda: graph.apply("add", X, X, X), "takes 2 operand"),
        (lambda: graph.apply("elu", X, data=0.5), "takes no data"),
        (lambda: graph.apply("power", X), "finite number"),
        (lambda: X**X, "finite number"),
        (lambda: X**np.inf, "finite number"),
        (lambda: graph.abs_power(X, 0.5), "above 1"),
        (lambda: graph.rational("9,81"), "finite number"),
        (lambda: X + X[:2], "sizes"),
        (lambda: graph.matmul(WIDE, X[:2]), "2 by 3 entries.*2 column"),
        (lambda: graph.matmul(WIDE, X, transposed=True), "3 row"),
        (lambda: graph.matmul([[1], [2], [3]], X), "3 column"),
        (lambda: graph.matmul([WIDE, WIDE], X), "2 by 2 by 3"),
        (lambda: graph.matmul([], X), "0 entries"),
        (lambda: graph.matmul(X, WIDE), "not a vector"),
        (lambda: graph.quadratic_form([1, 2, 3], X), "not 3 by 3"),
        (lambda: graph.dot([2], X), "sizes 1 and 3"),
        (lambda: np.eye(2) * X[0], "not a vector"),
        (lambda: graph.concat([X, WIDE]), "not a vector"),
        (lambda: graph.matmul([[1, 2, 3], [4]], X), "real numbers"),
        (lambda: X * np.array([1j, 1, 1]), "real numbers"),
        (lambda: X * "2", "real numbers"),
        (lambda: X * [Fraction(1), "2", 3], "real numbers"),
        (lambda: X * np.ma.array([1, 2, 3], mask=[0, 1, 0]), "real numbers"),
        (lambda: graph.clip(X, 0, None), "real numbers"),
        (lambda: graph.tanh([X[0], X[1]]), "graph.concat"),
        (lambda: graph.take(X, [True, False, True]), "integers"),
        (lambda: graph.take(X, [0.9]), "integers"),
        (lambda: graph.where(X == 0, 1, X), "no value to compare"),
        (lambda: 1 if X[0] != 0 else X, "no value to compare"),
        (lambda: np.dot(X, X), "numpy's dot"),
        (lambda: np.where(X, 1, 0), "numpy's where"),
    ],
)
def test_what_would_build_another_function_is_refused(build, message):
    with pytest.raises(InputError, match=message):
        build()


def test_shapes_with_one_meaning_are_read():
    assert graph.matmul(WIDE, X) is graph.matmul(np.ravel(WIDE), X) is graph.matmul(graph.constant(WIDE), X)
    assert graph.matmul(WIDE, X[:2], transposed=True).size == 3
    assert X * [[1], [2], [3]] is X * [Fraction(1), 2, 3]
    assert X ** np.float32(2) is X**2
    assert list(X) == [X[0], X[1], X[2]]
    assert (None or X) is X
