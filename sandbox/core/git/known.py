"""Which content may reach a held path on the host without a yes.

A sandbox can write refs and objects, so no branch proves by itself that its content is the user's. Two lists
are kept for each repository, outside it:

    known     (path, mode, blob) that the user's branches held at the start of a visit, or that got a yes
    written   the objects that appeared during a visit, the unknown content of refs and indexes then, and
              the addresses of remotes that were added

Invariant: nothing joins `known` from a branch once it is in `written`. So visits are taken oldest first:
learn from the branches at its start, then note what it wrote. Say the agent commits a new `.envrc` and the
user commits on top. The next visit finds that blob on the user's branch, but it is written: it stays unknown.
"""

import contextlib
import os
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import msgspec

from sandbox.core import versioned
from sandbox.core.digests import sha256
from sandbox.core.errors import SandboxError
from sandbox.core.git import config, index, object_store, objects, packs, refs, visits
from sandbox.core.git.addresses import remote_urls
from sandbox.core.git.errors import GitFormatError
from sandbox.core.git.object_store import ObjectStore
from sandbox.core.linux import locks
from sandbox.core.linux.barriers import entries_of
from sandbox.core.linux.beneath import read_file

VERSION = 1
MOST_COMMITS = 500  # looked at for one visit, newest first

_SECONDS = 3.0  # for one visit
_MOST_FILES = 10_000  # below one commit's held paths
_MOST_REMEMBERED = 20_000  # commits that need no second look
_PREFIX = 8  # bytes of an id in `written`, where a false match only costs a question
_MOST_SEARCHES = 100  # of `written`; for more ids, one pass over it is faster
_WRITTEN_HEADER = b"written%d" % VERSION
_UNREADABLE = (OSError, GitFormatError)

Tracked = tuple[str, int, str]  # a path in a work tree, its mode, and its blob's id


class _StoredKnowledge(NamedTuple):
    known: Sequence[Tracked] = ()
    seen: Sequence[str] = ()  # digests of a commit's id with the paths that were looked at in it
    suspects: Sequence[str] = ()  # commits that a ref came to name in a visit, and that are yet to be read
    is_closed: bool = False  # what some visit wrote could not be listed, so only a yes adds anything
    edits: Sequence[Tracked] = ()  # the user's uncommitted ones; see `note_edit`


class _WrittenIds:
    """The `written` list: a file that only grows, with the first bytes of each id."""

    def __init__(self, path: str) -> None:
        self._path, self._prefixes = path, bytearray()

    def load(self) -> None:
        self.append([])
        self._prefixes = bytearray(read_file(self._path, 1 << 32))

    def __contains__(self, object_id: bytes) -> bool:
        return object_id[:_PREFIX] in self._prefixes

    def add(self, ids: Iterable[bytes]) -> None:
        new, written = {each[:_PREFIX] for each in ids}, bytes(self._prefixes)
        if len(new) > _MOST_SEARCHES:
            new.difference_update(written[at : at + _PREFIX] for at in range(0, len(written), _PREFIX))
        else:
            new = {each for each in new if each not in written}
        self._prefixes += self.append(new)

    def append(self, ids: Iterable[bytes]) -> bytes:
        """To the file alone, which takes no lock. Returns the bytes that it wrote."""
        with open(self._path, "ab") as file:
            data = (b"" if file.tell() else _WRITTEN_HEADER) + b"".join(each[:_PREFIX] for each in ids)
            file.write(data)
        return data


class KnownContent:
    def __init__(self, state: str, common_dir: str) -> None:
        self._folder, self._common_dir = visits.folder_for(state, common_dir), common_dir
        self._written = _WrittenIds(f"{self._folder}/written")
        self._is_loaded = False
        self._take(_StoredKnowledge())

    def has(self, path: str, mode: int, content: bytes, or_edited: bool = False) -> bool:
        if not self._is_loaded:
            self.catch_up()
        # Git may write a text file with CRLF, on every line.
        plain = content.replace(b"\r\n", b"\n")
        spellings = {content, plain} if plain.replace(b"\n", b"\r\n") == content else {content}
        candidates = {(path, mode, blob) for each in spellings for blob in objects.blob_ids(each)}
        return bool(candidates & self._known or (or_edited and candidates & self._edits))

    def added_remote(self, name: str, url: str) -> bool:
        """Whether that address came into the repository's config while a sandbox could write there."""
        if not self._is_loaded:
            self.catch_up()
        return _mark_of(name, url) in self._written

    def note_edit(self, path: str, mode: int, content: bytes) -> None:
        """The user's own, which no commit holds. It may be put back, but a file that has it may not go."""
        with self._opened():
            self._edits |= {(path, mode, blob) for blob in objects.blob_ids(content)}

    def note_written(self, content: bytes) -> None:
        """For content that reached a held path, and may reach the repository by another way."""
        self._written.append(map(bytes.fromhex, objects.blob_ids(content)))

    def accept(self, files: Iterable[tuple[str, int, bytes]]) -> None:
        """After the user's yes."""
        with self._opened():
            self._known |= {
                (path, mode, blob) for path, mode, data in files for blob in objects.blob_ids(data)
            }

    def catch_up(self, ended: str | None = None) -> None:
        """Goes through the visits. `ended` is the note of one that is over, though its lock is still held."""
        with self._opened() as finished_notes, ObjectStore(self._common_dir) as store:
            for since_ns, note in sorted(self._notes()):
                try:
                    visit = visits.read(note)
                    is_over = note == ended or not locks.is_held(os.fsdecode(visit.lock))
                    self._settle(store, visit, 0 if visit.found_none else since_ns)
                except (*_UNREADABLE, msgspec.DecodeError):
                    is_over = True
                    self._is_closed |= os.path.exists(note)  # one that left no trace is simply removed
                if is_over:
                    finished_notes.append(note)

    @contextlib.contextmanager
    def _opened(self) -> Iterator[list[str]]:
        """Locks and loads, and saves at the end. Then the notes that were put in the list are removed."""
        os.makedirs(self._folder, 0o700, exist_ok=True)
        path = f"{self._folder}/known.json"
        with open(locks.hold(f"{self._folder}/lock")):
            try:
                stored = versioned.load_if_any(path, VERSION, _StoredKnowledge) or _StoredKnowledge()
            except SandboxError:
                stored = _StoredKnowledge(is_closed=True)
            self._take(stored)
            self._written.load()
            self._is_loaded = True
            finished_notes: list[str] = []
            yield finished_notes
            seen = list(self._seen)[-_MOST_REMEMBERED:]
            stored = _StoredKnowledge(
                sorted(self._known), seen, sorted(self._suspects), self._is_closed, sorted(self._edits)
            )
            versioned.save(path, VERSION, stored._asdict())
            for note in finished_notes:
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(note)

    def _take(self, stored: _StoredKnowledge) -> None:
        self._known = {(name, mode, blob) for name, mode, blob in stored.known}
        self._edits = {(name, mode, blob) for name, mode, blob in stored.edits}
        self._seen, self._suspects = dict.fromkeys(stored.seen), set(stored.suspects)
        self._is_closed = stored.is_closed

    def _notes(self) -> Iterator[tuple[int, str]]:
        for entry in entries_of(self._folder):
            with contextlib.suppress(FileNotFoundError):
                if entry.name.endswith(".visit"):
                    yield entry.stat().st_ctime_ns, entry.path

    def _settle(self, store: ObjectStore, visit: visits.Visit, since_ns: int) -> None:
        files = {os.fsdecode(path): data for path, data in visit.files.items()}
        self._note_new_remotes(files.pop("config", b""))
        at_start = _refs_in(files)
        branches = [value for name, value in sorted(at_start.items()) if name.startswith(visits.BRANCHES)]
        if self._read_suspects(store, visit.roots) and not self._is_closed:
            self._learn(store, branches, visit.roots)
        self._written.add(_new_objects(self._common_dir, since_ns))
        for path in visits.changed_files(self._common_dir, since_ns):
            with contextlib.suppress(FileNotFoundError, GitFormatError):  # git cannot use that one either
                data = read_file(f"{self._common_dir}/{path}", index.SIZE_LIMIT)
                if data.startswith(b"DIRC"):
                    self._note_unknown(_staged_below(data, visit.roots))
                elif path.endswith("/alternates"):
                    self._is_closed = True
                else:
                    moved = {v for name, v in refs_of(path, data).items() if at_start.get(name) != v}
                    self._suspects |= moved.difference(branches, [""])
        self._read_suspects(store, visit.roots)

    def _note_new_remotes(self, config_at_start: bytes) -> None:
        with contextlib.suppress(FileNotFoundError, GitFormatError):  # git cannot use that one either
            now = remote_urls(config.parse(read_file(f"{self._common_dir}/config", config.SIZE_LIMIT)))
            before = remote_urls(config.parse(config_at_start))
            self._written.add(
                _mark_of(name, url) for name in now for url in now[name] if url not in before.get(name, ())
            )

    def _learn(self, store: ObjectStore, tips: list[str], roots: list[bytes]) -> None:
        pending, deadline, room = deque(tips), time.monotonic() + _SECONDS, MOST_COMMITS
        salt = b"\0".join(roots)
        while pending and room and time.monotonic() < deadline:
            key = sha256((commit := pending.popleft()).encode() + salt).hexdigest()[:16]
            if key in self._seen or bytes.fromhex(commit) in self._written:
                continue
            room -= 1
            with contextlib.suppress(*_UNREADABLE):  # as the parents of a shallow clone are
                if links := store.commit(commit):
                    new = set(_files_below(store, links[0], roots)) - self._known
                    self._known |= {each for each in new if bytes.fromhex(each[2]) not in self._written}
                    pending += links[1:]
                self._seen[key] = None

    def _read_suspects(self, store: ObjectStore, roots: list[bytes]) -> bool:
        """False if the time ran out. One that cannot be read stays on the list: a fetch may bring it."""
        self._written.add(map(bytes.fromhex, self._suspects))
        deadline = time.monotonic() + _SECONDS
        for commit in list(self._suspects):
            if time.monotonic() > deadline:
                return False
            with contextlib.suppress(*_UNREADABLE):
                for tree in store.commit(commit)[:1]:
                    self._note_unknown(_files_below(store, tree, roots))
                self._suspects.remove(commit)
        return True

    def _note_unknown(self, found: Iterable[Tracked]) -> None:
        self._written.add(bytes.fromhex(each[2]) for each in found if each not in self._known)


def _files_below(store: ObjectStore, top: str, roots: list[bytes]) -> Iterator[Tracked]:
    pending = [(root, *found) for root in roots if (found := store.entry(top, root))]
    room = _MOST_FILES
    while pending:
        path, mode, link = pending.pop()
        if (room := room - 1) < 0:
            raise GitFormatError("too many files")
        if mode == objects.TREE:
            pending += ((path + b"/" + name, *each) for name, each in store.tree(link).items())
        else:
            yield os.fsdecode(path), mode, link


def _new_objects(common_dir: str, since_ns: int) -> Iterator[bytes]:
    for folder in visits.new_object_folders(common_dir, since_ns):
        for entry in entries_of(folder.path):
            with contextlib.suppress(FileNotFoundError, GitFormatError):
                if entry.stat(follow_symlinks=False).st_ctime_ns < since_ns:
                    continue
                if refs.is_id(folder.name + entry.name):
                    yield bytes.fromhex(folder.name + entry.name)
                elif entry.name.endswith(".idx"):
                    size = 32 if len(entry.name) > 64 else 20  # a pack is named by the repository's hash
                    with object_store.opened(entry.path) as file:
                        ids = packs.ids_in(file, size)
                    yield from (ids[at : at + size] for at in range(0, len(ids) - size + 1, size))


def _mark_of(name: str, url: str) -> bytes:
    return sha256(os.fsencode(f"remote {name}\0{url}")).digest()


def _refs_in(files: dict[str, bytes]) -> dict[str, str]:
    """Loose refs come after the packed ones, and a newer table after an older."""
    found: dict[str, str] = {}
    for path in sorted(files):
        with contextlib.suppress(GitFormatError):
            found |= refs_of(path, files[path])
    return {name: value for name, value in found.items() if value}


def refs_of(path: str, data: bytes) -> dict[str, str]:
    """A reftable's record of a deleted or symbolic ref has an empty id, and hides those of older tables."""
    if path == "packed-refs":
        return refs.packed(data)
    if data.startswith(b"REFT"):
        from sandbox.core.git import reftable  # few repositories have one

        records = reftable.parse(data).refs
        return {name: value if value and refs.is_id(value) else "" for name, value in records.items()}
    words = data[:80].decode(errors="replace").lower().split()
    return {path: words[0]} if words and refs.is_id(words[0]) else {}


def _staged_below(data: bytes, roots: list[bytes]) -> Iterator[Tracked]:
    """In a split index, an entry that replaces one of the shared file has no path."""
    size, starts = index.hash_size(data), (b"/", *(root + b"/" for root in roots))
    for path, staged in index.entries(data):
        if (path + b"/").startswith(starts):
            yield os.fsdecode(path), int.from_bytes(staged[:4]), staged[4 : 4 + size].hex()
