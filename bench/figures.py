"""Interleaved runs, medians and verdicts."""

import statistics
from collections import defaultdict
from typing import NamedTuple

from tests.support.installed import RELEASE

MOST_REGRESSION = 1.1


class RunError(Exception):
    """A run did not give the right result, so its time means nothing."""


class Verdict(NamedTuple):
    text: str
    met: bool | None  # None: it could not be measured

    def __str__(self):
        return f"{'FAILED' if self.met is None else 'met' if self.met else 'MISSED':<7}{self.text}"


class Figures:
    """For each contender, the values of each quantity. One failed run takes a contender out."""

    def __init__(self, contenders, runs, warm_up=None):
        """`contenders` maps a name to a function that makes one run and returns {quantity: value}.

        Each round starts one contender later, so that none always follows the same neighbour.
        """
        self._values = {name: defaultdict(list) for name in contenders}
        self.failures = {}
        names = list(contenders)
        for name in names if warm_up else ():
            self._attempt(name, lambda name=name: warm_up(name))
        for round_number in range(runs):
            turn = round_number % len(names)
            for name in names[turn:] + names[:turn]:
                for quantity, value in self._attempt(name, contenders[name]).items():
                    self._values[name][quantity].append(value)

    def median(self, name, quantity):
        return None if name in self.failures else statistics.median(self._values[name][quantity])

    def ratio(self, name, other, quantity):
        return divide(self.median(name, quantity), self.median(other, quantity))

    def show(self, digits=3, baseline=None):
        """A line for each contender. With a baseline, the first quantity is also given as a ratio to it."""
        for name, quantities in self._values.items():
            cells = []
            for quantity, values in quantities.items():
                spread = f" [{min(values):,.{digits}f} to {max(values):,.{digits}f}]" if values[1:] else ""
                cells.append(f"{statistics.median(values):9,.{digits}f}{spread} {quantity}")
                compared = len(cells) == 1 and baseline in self._values
                if compared and (ratio := self.ratio(name, baseline, quantity)):
                    cells.append(f"{ratio:5.2f}x")
            print(
                f"  {name:<26}",
                f"FAILED: {self.failures[name]}" if name in self.failures else " ".join(cells),
            )
        return [Verdict(f"{name}: {why}", None) for name, why in self.failures.items()]

    def against_release(self, *costs, rates=()):
        """A verdict for each contender of ours, such as `sandbox light`, against the release's twin of it.

        Less is better of `costs`, and more of `rates`.
        """
        for ours in (name for name in self._values if name.startswith("sandbox")):
            released = ours.replace("sandbox", RELEASE, 1)
            for quantity in (*costs, *rates) if released in self._values else ():
                pair = (released, ours) if quantity in rates else (ours, released)
                text = f"{' / '.join(pair)}, {quantity}"
                yield judge(text, self.ratio(*pair, quantity), "at most", MOST_REGRESSION)

    def _attempt(self, name, run):
        try:
            return {} if name in self.failures else run()
        except RunError as error:
            self.failures[name] = str(error)
            return {}


def divide(value, other):
    return None if value is None or not other else value / other


def judge(text, value, relation, target):
    """Such as judge("sandbox / srt", 0.3, "at most", 0.4)."""
    if value is None:
        return Verdict(f"{text}: not measured", None)
    met = {
        "at most": value <= target,
        "under": value < target,
        "at least": value >= target,
        "over": value > target,
    }
    return Verdict(f"{text}: {value:,.2f} (target: {relation} {target:g})", met[relation])


def expect(condition, message):
    if not condition:
        raise RunError(message)
