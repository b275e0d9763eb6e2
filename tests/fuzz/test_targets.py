"""Each fuzz target, on its seeds and on a few hundred seeded mutations of them."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fuzz.target import inflated
from fuzz.targets import TARGETS


def mutations(seeds):
    """A seed in which a few stretches give way to random bytes, or to a stretch of any seed."""
    everything = b"".join(seeds)
    borrowed = st.builds(
        lambda at, n: everything[at : at + n], st.integers(0, len(everything)), st.integers(1, 24)
    )
    edit = st.tuples(st.integers(0, 1000), st.integers(0, 4), st.binary(max_size=3) | borrowed)

    def apply(data, edits):
        for position, removed, inserted in edits:
            position %= len(data) + 1
            data = data[:position] + inserted + data[position + removed :]
        return data

    return st.builds(apply, st.sampled_from(seeds), st.lists(edit, min_size=1, max_size=4))


@pytest.mark.parametrize("name", TARGETS)
def test_any_input_gives_a_result_or_the_parsers_own_error(name):
    target = TARGETS[name]
    for seed in target.seeds():
        target.check(seed)
        target.check(inflated(seed, 10_000))

    @settings(max_examples=150)
    @given(mutations(target.seeds()))
    def check(data):
        target.check(data)

    check()
