from fractions import Fraction

from hypothesis import given, settings
from hypothesis import strategies as st

from certkit import graph
from certkit.graph.linear_terms import with_linear_terms_gathered

X, U = graph.variable("x", 5), graph.variable("u", 2)
DECIMALS = st.builds(Fraction, st.integers(-(10**19), 10**19), st.sampled_from([1, 3, 10**4, 10**17]))
ENTRIES = st.sampled_from([*(X[k] for k in range(5)), U[0], U[1]])
TERMS = st.one_of(
    ENTRIES,
    st.builds(lambda number, entry: number * entry, DECIMALS, ENTRIES),
    st.builds(lambda entry, number: entry * number, ENTRIES, DECIMALS),
    st.builds(lambda a, b: a * b - a, ENTRIES, ENTRIES),
)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.tuples(st.booleans(), TERMS), min_size=10, max_size=30))
def test_the_exact_value_is_unchanged(terms):
    written = terms[0][1]
    for is_added, term in terms[1:]:
        written = written + term if is_added else written - term
    point = {X: [0.1, -3.0, 7.5, 1e-3, 2.0], U: [0.7, -11.0]}
    before, after = map(
        graph.exact_values, graph.substitute([written, with_linear_terms_gathered(written)], point)
    )
    assert before == after != [None]


def test_only_a_long_sum_is_gathered():
    short, long = (graph.sum_of(X[k % 5] * Fraction(k + 1, 10) for k in range(count)) for count in (11, 50))
    assert with_linear_terms_gathered(short) is short
    assert len(graph.topological([with_linear_terms_gathered(long)])) < 9
