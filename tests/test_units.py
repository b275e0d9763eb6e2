import pytest

from sandbox.core.policy.units import parse_duration, parse_size

pytestmark = pytest.mark.pure


@pytest.mark.parametrize(("text", "seconds"), [("90s", 90), ("90", 90), ("1h30m", 5400), ("1.5 H", 5400)])
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(("text", "count"), [("4GiB", 4 << 30), ("4g", 4 << 30), ("1.5 MB", 1_500_000)])
def test_sizes(text, count):
    assert parse_size(text) == count


@pytest.mark.parametrize("parse", [parse_duration, parse_size])
@pytest.mark.parametrize("text", ["", "-1", "soon", "1x", "9" * 400])
def test_nonsense_is_refused(parse, text):
    with pytest.raises(ValueError, match="such as"):
        parse(text)
