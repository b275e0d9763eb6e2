"""The benchmark's arithmetic, and that a peer which fails cannot look fast."""

from bench.figures import Figures, expect, judge
from tests.support.installed import RELEASE


def test_runs_take_turns_and_give_medians():
    order, times = [], {"a": [9, 1, 2], "b": [4, 4, 100]}

    def contender(name):
        return lambda: order.append(name) or {"s": times[name].pop()}

    figures = Figures({name: contender(name) for name in times}, 3)
    assert "".join(order) == "abbaab"
    assert judge("a / b", figures.ratio("a", "b", "s"), "at most", 0.5).met is True
    assert judge("a / b", figures.ratio("a", "b", "s"), "under", 0.5).met is False


def test_one_wrong_result_takes_a_peer_out():
    outputs = ["wrong", "right"]

    def flaky():
        expect(outputs.pop() == "right", "printed the wrong thing")
        return {"s": 0.001}

    figures = Figures({"ours": lambda: {"s": 1}, "peer": flaky}, 3)
    assert [str(verdict) for verdict in figures.show()] == ["FAILED peer: printed the wrong thing"]
    assert judge("ours / peer", figures.ratio("ours", "peer", "s"), "over", 1).met is None


def test_each_of_our_contenders_is_held_to_the_release():
    results = {
        "sandbox": {"s": 1.2, "GB/s": 2},
        RELEASE: {"s": 1, "GB/s": 1},
        "sandbox light": {"s": 1.05, "GB/s": 1},
        f"{RELEASE} light": {"s": 1, "GB/s": 1.2},
        "srt": {"s": 9, "GB/s": 9},
    }
    figures = Figures({name: result.copy for name, result in results.items()}, 1)
    assert [verdict.met for verdict in figures.against_release("s", rates=["GB/s"])] == [
        False,
        True,
        True,
        False,
    ]
