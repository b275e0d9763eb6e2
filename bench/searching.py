"""`log --all` over a long history."""

import json
import os
import time
from functools import partial

from bench.figures import Figures, expect, judge
from sandbox.core.folders import Folders
from sandbox.core.ipc.events import Actor, Exec, Exit, FileEvent, NetworkEvent
from sandbox.record import sessions
from sandbox.record.writer import Writer

PROGRAMS = ("git", "sed", "cc", "node", "python3")
EVENTS_PER_COMMAND = 10


def search(bench):
    """`log --all` over 1,000 sessions of 200 to 20,000 events, in ten projects, against a launch."""
    folders, count = Folders.of(bench.env_of("sandbox")), bench.scaled(1000)
    events = sum(_write_session(folders, number) for number in range(count))
    print(f"  {count:,} sessions, {events:,} events")
    rare = len(range(0, count, 50))

    def find(matches, *flags):
        result = bench.execute([bench.command_of("sandbox"), "log", "--all", "--json", *flags])
        found = {json.loads(line)["session"] for line in result.output.splitlines()}
        expect(len(found) == matches, f"found {len(found)} sessions, not {matches}")
        return {"ms": 1000 * result.seconds}

    searches = {
        "--path": partial(find, rare, "--path", "deploy/key.pem"),
        "--path, a glob": partial(find, rare, "--path", "*.pem"),
        "--host": partial(find, rare, "--host", "paste.example.net"),
        "--program": partial(find, rare, "--program", "curl"),
        "--since": partial(find, min(count, 4), "--since", "4h", "--kind", "network"),
        "--host, in every session": partial(find, count, "--host", "api.example.com"),
    }

    def launch():
        """With a history of its own: a long one would make it slower, and it would prune ours."""
        argv = ["env", f"XDG_STATE_HOME={bench.root}/short", *bench.wrapped("sandbox", ["true"])]
        return {"ms": 1000 * bench.execute(argv).seconds}

    print(f"  the first search, which indexes them all: {searches['--path']()['ms']:,.0f} ms")
    figures = Figures({"a launch": launch} | searches, bench.runs, lambda _: launch())
    yield from figures.show(0, "a launch")
    for name in searches:
        yield judge(f"{name} / a launch", figures.ratio(name, "a launch", "ms"), "at most", 3)


def _write_session(folders, number):
    """One every hour. Each calls the model, one in fifty leaks a key, and one in a hundred is long."""
    folder, lock = sessions.create(folders)
    project, began = f"{folders.home}/code/app-{number % 10}", time.time() - 3600 * number - 600
    writer, at = Writer(folder.store, folder.id), {"time_ns": int(began * 1e9)}
    commands = 2000 if number % 100 == 99 else 20 + number * 7 % 120
    for command in range(commands):
        leaks = command == 7 and number % 50 == 0
        program = "curl" if leaks else PROGRAMS[command % len(PROGRAMS)]
        by = at | {"actor": Actor(command, command + 2, f"/usr/bin/{program}")}
        writer.add(Exec(argv=[program, f"job-{command}"], cwd=project, parent=0 if command else None, **by))
        for file in range(EVENTS_PER_COMMAND - 2):
            path = "deploy/key.pem" if leaks else f"src/part-{command}/file-{number % 7}-{file}.ts"
            writer.add(FileEvent(action="write", path=f"{project}/{path}", area="project", **by))
        if leaks or command == 0:
            host = "paste.example.net" if leaks else "api.example.com"
            writer.add(NetworkEvent(action="connect", host=host, port=443, **by))
        writer.add(Exit(status=0, **by))
    writer.close()
    info = sessions.Info(folder.id, project, ["claude"], began, ended=began + 300, status=0, reason="exited")
    folder.save(info._replace(events=writer.count, head=writer.head.hex()))
    os.close(lock)
    return writer.count
