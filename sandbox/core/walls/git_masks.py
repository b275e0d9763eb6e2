"""Rules that keep the masks of hidden files, and private folders, out of git's commits."""

import contextlib
import os
import re
from typing import NamedTuple

from sandbox.core.git.config import quote
from sandbox.core.git.repository import Repository
from sandbox.core.git.user import read_rules
from sandbox.core.globs import lineage, within
from sandbox.core.linux.links import follow_partly
from sandbox.core.policy.reasons import Reason
from sandbox.core.walls.mounts import Mount, View
from sandbox.core.walls.user_files import read_real

# The filter answers with what the index already holds, so a mask never counts as a change.
FILTER_SETTINGS = b"""[filter "sandbox-hidden"]
clean = git cat-file blob :%f
smudge = cat
required = true
"""


class MaskRules(NamedTuple):
    masks: list[Mount]
    ignore: bytes
    attributes: bytes


def rules_for(view: View, project: str) -> MaskRules:
    masks = [m for m in view.mounts.values() if m.hidden and m.path.startswith(project + "/")]
    ignore = attributes = ""
    private = [m for m in view.mounts.values() if m.is_private_folder and within(m.path, project)]
    for mount in (*masks, *private):
        pattern = re.sub(r"[\\*?\[ ]", r"\\\g<0>", mount.path[len(project) :]).replace("\n", "?")
        ignore += f"{pattern}\n"
        if mount.hidden:
            attributes += f"{quote(pattern + '/**' * (mount.kind == 'empty'))} filter=sandbox-hidden -text\n"
    return MaskRules(masks, os.fsencode(ignore), os.fsencode(attributes))


def override_attributes(
    view: View, rules: MaskRules, project: str, repository: Repository, home: str
) -> list[str]:
    """A filter in `.gitattributes`, as git-crypt sets, yields only to `info/attributes`.

    That file needs a mount point on the host, so it is covered only where it must be. Returns notes.
    """
    path = f"{repository.common_dir}/info/attributes"
    if not (rules.masks and view.is_plantable(path)):
        return []
    seen, files = read_rules(path), [file.path for mask in rules.masks for file in mask.files or [mask]]
    is_outranked = any(_may_have_a_filter(file, project, seen) for file in files)
    if not (is_outranked or "core.attributesfile" in repository.settings(home).values):
        return []
    trail, error = follow_partly(path)
    if trail.links or error or os.path.isdir(path):
        return [f"git may commit the masks of hidden files, because {path} cannot be covered"]
    own = b""
    with contextlib.suppress(OSError):
        own = read_real(path)  # `seen` may have come through a link that is gone again
    reason = Reason("read-only", "git's rules for hidden files")
    view.add(Mount(path, "data", reason, data=own + b"\n" + rules.attributes, needs_mount_point=True))
    return []


def _may_have_a_filter(path: str, project: str, repositorys_rules: bytes) -> bool:
    """True when in doubt, since this understands fewer patterns than git does."""
    folders = (folder for folder in lineage(os.path.dirname(path)) if within(folder, project))
    texts = [repositorys_rules, *(read_rules(f"{folder}/.gitattributes") for folder in folders)]
    lines = [os.fsdecode(line) for text in texts for line in text.splitlines() if b"filter" in line]
    if not lines:
        return False
    from fnmatch import fnmatch

    patterns = (line.split()[0].lstrip("\ufeff").rpartition("/")[2].lower() for line in lines)
    name = os.path.basename(path).lower()
    has_quoted_pattern = any(line.lstrip().startswith('"') for line in lines)
    return has_quoted_pattern or any(re.search(r'[\[\\"]', each) or fnmatch(name, each) for each in patterns)
