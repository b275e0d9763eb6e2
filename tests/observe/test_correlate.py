"""Orders of events that a real run meets only by chance."""

import struct

import pytest

from sandbox.core.ipc.notes import Attempt, Batch, Target, Watching
from sandbox.core.linux.inotify import CREATE, MODIFY, MOVED_FROM, MOVED_TO
from sandbox.record.correlate import Correlator

pytestmark = pytest.mark.pure

WATCH = 1


def attempt(act, name, target=None):
    return Attempt(1, 7, None, act, WATCH, f"/app/{name.decode()}", "project", True, target)


def effect(mask, name, cookie=0):
    return struct.pack("iIII16s", WATCH, mask, cookie, 16, name)


MOVE = effect(MOVED_FROM, b"new", 5) + effect(MOVED_TO, b"final", 5)


def renamed_while_open(effects):
    correlator = Correlator()
    opening = Batch([Watching(WATCH, "/app"), attempt("create", b"new")], effect(CREATE, b"new"))
    assert [event.action for event in correlator.feed(opening, 2)] == ["create"]
    renaming = Batch([attempt("rename", b"new", Target("/app/final"))], effects)
    return [(event.action, event.path) for event in correlator.feed(renaming, 3)]


def test_a_write_before_a_rename_in_one_batch():
    assert renamed_while_open(effect(MODIFY, b"new") + MOVE) == [
        ("write", "/app/new"),
        ("rename", "/app/new"),
    ]


def test_a_write_after_a_rename_in_one_batch():
    found = renamed_while_open(MOVE + effect(MODIFY, b"final"))
    assert found == [("rename", "/app/new"), ("write", "/app/final")]
