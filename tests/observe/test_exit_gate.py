"""An exit that waits for its parent's next call is never lost. How many calls that saves is in bench/."""

import pytest

from tests.support.host import write

PARENT = """
import os, signal, sys
statuses = []
signal.signal(signal.SIGCHLD, lambda *_: statuses.append(os.waitstatus_to_exitcode(os.wait()[1])))
signal.siginterrupt(signal.SIGCHLD, False)
for number in range(5):
    os.mkdir(f"made-{number}")
    os.posix_spawn("/bin/sh", ["sh", "-c", f"exit {number}"], {})
    while len(statuses) <= number:
        exec(sys.argv[1])
print(*statuses)
"""


@pytest.mark.parametrize("meanwhile", ["pass", "os.utime('.')", "__import__('time').sleep(0.01)"])
def test_whatever_the_parent_does_meanwhile(host, meanwhile):
    result = host.sandbox("run", "python3", write(host.project / "parent.py", PARENT), meanwhile, check=True)
    assert result.stdout == "0 1 2 3 4\n"
    assert [event["status"] for event in host.events(action="exit")] == [0, 1, 2, 3, 4, 0]
    assert len(host.events(action="mkdir", outcome="done")) == 5
