"""An independent account of a tree, which shares no code with the product."""

import contextlib
import os
import stat

from tests.review.operations import Operations


def snapshot(root):
    """Each path's mode and content."""
    return {path: (status.st_mode, content) for path, status, content in _scan(root)}


def link_groups(root):
    """Which names are one file. A name from outside the tree shows in the count."""
    groups = {}
    for path, status, _ in _scan(root):
        if stat.S_ISREG(status.st_mode):
            groups.setdefault((status.st_ino, status.st_nlink), []).append(path)
    return sorted((sorted(paths), links) for (_, links), paths in groups.items())


def exactly(root):
    """A snapshot in which each file also lists its names."""
    tree = snapshot(root)
    return tree | {path: (*tree[path], paths, links) for paths, links in link_groups(root) for path in paths}


def differences(before, after):
    def kind(old, new):
        if old is None or new is None:
            return "created" if old is None else "deleted"
        return "mode" if (stat.S_IFMT(old[0]), old[1]) == (stat.S_IFMT(new[0]), new[1]) else "modified"

    before, after = ({path: facts[:2] for path, facts in tree.items()} for tree in (before, after))
    pairs = {path: (before.get(path), after.get(path)) for path in before.keys() | after.keys()}
    return {path: kind(*pair) for path, pair in pairs.items() if pair[0] != pair[1]}


def reported(changes):
    """The report's changes, in the terms of `differences`."""
    found = []
    for change in changes:
        if change["change"] == "renamed":
            found += [(change["origin"], "deleted"), (change["path"], "created")]
        else:
            found.append((change["path"], change["change"]))
    assert len(dict(found)) == len(found)
    return dict(found)


def as_git_sees(tree):
    kept = (stat.S_IFREG, stat.S_IFLNK)
    return {
        p: (stat.S_IFMT(m), m & 0o100, content) for p, (m, content) in tree.items() if stat.S_IFMT(m) in kept
    }


def populate(root, seed, **options):
    os.makedirs(root, exist_ok=True)
    with contextlib.chdir(root):
        Operations(f"start {seed}", **options).populate()


def _scan(root):
    found = [(".", os.lstat(root), None)]
    with _opened(root, None, os.lstat(root)) as top:
        # Explicit stacks, because the trees here go deeper than Python's recursion.
        levels = [("", top, os.listdir(top), contextlib.ExitStack())]
        while levels:
            prefix, fd, names, exits = levels[-1]
            if not names:
                exits.close()
                levels.pop()
                continue
            name = names.pop()
            status, content = os.lstat(name, dir_fd=fd), None
            if stat.S_ISDIR(status.st_mode):
                exits = contextlib.ExitStack()
                inner = exits.enter_context(_opened(name, fd, status))
                levels.append((f"{prefix}{name}/", inner, os.listdir(inner), exits))
            elif stat.S_ISLNK(status.st_mode):
                content = os.readlink(name, dir_fd=fd)
            elif stat.S_ISREG(status.st_mode):
                with _opened(name, fd, status) as file:
                    content = os.read(file, status.st_size)
            found.append((prefix + name, status, content))
    return found


@contextlib.contextmanager
def _opened(name, dir_fd, status):
    needed = 0o500 if stat.S_ISDIR(status.st_mode) else 0o400
    closed = os.geteuid() and ~status.st_mode & needed
    if closed:
        os.chmod(name, status.st_mode | needed, dir_fd=dir_fd)
    fd = os.open(name, os.O_RDONLY, dir_fd=dir_fd)
    try:
        yield fd
    finally:
        if closed:
            os.chmod(fd, status.st_mode)
        os.close(fd)
