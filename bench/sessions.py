"""Many sessions, and what they leave behind."""

from bench.figures import RunError, judge
from tests.session import crowds
from tests.support.host import Host


def sessions(bench):
    """200 sessions in a row leave nothing, and 20 at once in one project keep their own records."""
    checks = (
        (crowds.in_a_row, bench.scaled(200), "in a row: processes, descriptors, mounts and files left"),
        (crowds.at_once, bench.scaled(20), "at once: sessions that failed or have a wrong record"),
    )
    for check, count, text in checks:
        try:
            runs = [check(Host(bench.root / f"{check.__name__}-{run}"), count) for run in range(bench.runs)]
        except AssertionError as error:
            raise RunError(str(error)) from None
        worst = max(runs, key=len)
        for problem in worst[:10]:
            print(" ", problem)
        yield judge(f"{count} {text}", len(worst), "at most", 0)
