"""Writes a made-up session of COUNT events, and prints its id: `python released_record.py COUNT`.

The release's interpreter runs this, so these are the release's modules. Every later version reads the result.
"""

import os
import sys
import time

from sandbox.audit import sessions
from sandbox.audit.events import event
from sandbox.audit.writer import Writer
from sandbox.folders import Folders
from sandbox.review import ledger


def write_session(count):
    """A shell's children, each with an exec, eight file events and an exit."""
    folder, _ = sessions.create(Folders.of())
    writer, project, began = Writer(folder.store, folder.id), os.getcwd(), time.time()
    for number in range(count // 10):
        actor = (number, number + 2, "/usr/bin/sh")
        parent = None if number == 0 else number - number % 100 if number % 100 else 0
        argv = ["sh", "-c", f"job {number}"]
        writer.add(event("process", "exec", actor=actor, argv=argv, cwd=project, parent=parent))
        for file in range(8):
            path = f"{project}/{number}/{file}.o"
            writer.add(event("file", "write", actor=actor, path=path, area="project"))
        writer.add(event("process", "exit", actor=actor, status=0))
        if number % 1000 == 0:
            writer.commit()
    writer.close()
    info = sessions.Info(folder.id, project, ["sh"], began, ended=time.time(), status=0, reason="exited")
    folder.save(info._replace(events=count, head=writer.head.hex()))
    ledger.write(folder, ())
    return folder.id


if __name__ == "__main__":
    print(write_session(int(sys.argv[1])))
