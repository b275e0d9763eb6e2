"""The record against two independent witnesses: strace, and a comparison of the tree."""

import ast
import json
import os
import re
import shutil
import sqlite3
from collections import Counter

from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from tests.support.host import PYTHON, Host, write
from tests.support.trees import differences, picture, replay

SOURCES = {f"part{n}.c": f"int part{n}(void) {{ return {n}; }}\n" for n in range(4)} | {
    "main.c": "int main(void) { return 0; }\n",
    "Makefile": "app: $(patsubst %.c,%.o,$(wildcard *.c))\n\t$(CC) -o $@ $^\n",
}
WORKLOAD = (
    f"{os.path.realpath(PYTHON)} -m venv env && make -sj4 && rm part0.o && git add -A && git commit -qm built"
)


def test_a_real_workload(host):
    """strace runs inside, so both witnesses see the very same processes."""
    host.repository(SOURCES)
    before = picture(host.project)
    strace = ["strace", "-ff", "-qq", "-xx", "-s", "99999", "-z", "-e", "trace=execve", "-o", "/tmp/t"]
    script = f"{' '.join(strace)} sh -c '{WORKLOAD}' >&2 && exec cat /tmp/t.*"
    lines = host.run(script, check=True).stdout.splitlines()
    lists = [re.search(r"\[.*?\]", line)[0] for line in lines if line.startswith("execve")]
    traced = Counter(tuple(ast.literal_eval(words)) for words in lists)
    recorded = Counter(tuple(e["argv"]) for e in host.events(action="exec", outcome="done")[2:-1])
    assert len(traced) > 20 and recorded == traced

    after, events = picture(host.project), host.events(kind="file")
    assert replay(before, events, host.project) == set(after)
    assert all(event["process"] for event in events)
    files = {path for path in differences(before, after) if not (host.project / path).is_dir()}
    reported = {json.loads(line)["path"] for line in stored_changes(host)}
    assert files <= reported <= differences(before, after)


def stored_changes(host):
    (store,) = host.state.glob("sessions/*/events.db")
    return [line for (line,) in sqlite3.connect(store).execute("SELECT line FROM changes")]


NAMES = [
    "a",
    "b",
    "sp ace",
    "new\nline",
    "\udcff\udcfe",
    "é",
    "-rf",
    "\x1b[31m",
    "x (deleted)",
    ".hid",
    "n" * 255,
]
paths = st.lists(st.sampled_from(NAMES[:3]) | st.sampled_from(NAMES), min_size=1, max_size=2).map("/".join)
KINDS = [
    "write",
    "write",
    "append",
    "mkdir",
    "mkdir",
    "unlink",
    "rmdir",
    "rename",
    "link",
    "symlink",
    "chmod",
    "cut",
]
operations = st.lists(st.tuples(st.sampled_from(KINDS), paths, paths), min_size=25, max_size=80)

PLAYER = """
import json, os, sys
def put(path, mode):
    with open(path, mode) as file:
        file.write("data")
acts = {
    "write": lambda a, b: put(a, "w"), "append": lambda a, b: put(a, "a"), "mkdir": lambda a, b: os.mkdir(a),
    "unlink": lambda a, b: os.unlink(a), "rmdir": lambda a, b: os.rmdir(a), "rename": os.rename,
    "link": lambda a, b: os.link(a, b, follow_symlinks=False), "symlink": os.symlink,
    "chmod": lambda a, b: os.chmod(a, 0o750), "cut": lambda a, b: os.truncate(a, 1),
}
for kind, a, b in json.load(sys.stdin):
    try:
        if kind != "rename" or not os.path.samestat(os.lstat(a), os.lstat(b if os.path.lexists(b) else "/")):
            acts[kind](a, b)
            print(kind)
    except OSError:
        pass
"""


@settings(max_examples=12, phases=[Phase.generate])
@given(operations)
def test_random_operations_with_odd_names(tmp_path_factory, steps):
    host = Host(root := tmp_path_factory.mktemp("random"))
    write(host.project / "a/b", "old")
    write(host.project / "b", "old")
    before = picture(host.project)
    done = Counter(
        host.sandbox("run", PYTHON, "-c", PLAYER, input=json.dumps(steps), check=True).stdout.split()
    )
    events = host.events(kind="file", area="project")
    assert replay(before, events, host.project) == set(picture(host.project))
    assert not [event for event in events if event["process"] != 2]
    recorded = Counter(event["action"] for event in events if event["outcome"] == "done")
    assert recorded["delete"] == done["unlink"] + done["rmdir"]
    assert recorded["link"] == done["link"] + done["symlink"]
    assert recorded["write"] == done["write"] + done["append"] + done["cut"]
    assert [recorded[action] for action in ("mkdir", "rename", "attributes")] == [
        done["mkdir"],
        done["rename"],
        done["chmod"],
    ]
    shutil.rmtree(root)
