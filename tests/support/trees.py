"""An independent picture of a folder, to compare the record with."""

import os
import stat


def picture(top):
    found = {}
    for folder, folders, files in os.walk(top):
        for name in folders + files:
            path = os.path.join(folder, name)
            mode = os.lstat(path).st_mode
            if stat.S_ISREG(mode):
                with open(path, "rb") as file:
                    content = file.read()
            else:
                content = os.readlink(path) if stat.S_ISLNK(mode) else None
            found[os.path.relpath(path, top)] = (mode, content)
    return found


def differences(before, after):
    return {path for path in before.keys() | after.keys() if before.get(path) != after.get(path)}


def replay(paths, events, top):
    """The paths that exist after the confirmed events, given those that existed before."""
    paths = set(paths)
    for event in events:
        if event["outcome"] != "done" or event["area"] != "project":
            continue
        path = os.path.relpath(event["path"], top)
        if event["action"] in ("create", "mkdir", "link"):
            assert path not in paths, event
            paths.add(path)
        elif event["action"] == "delete":
            paths.remove(path)
        elif event["action"] == "rename":
            target = os.path.relpath(event["target"], top)
            moved = {each for each in paths if each == path or each.startswith(path + "/")}
            assert moved, event
            paths = paths - moved | {target + each[len(path) :] for each in moved}
    return paths
