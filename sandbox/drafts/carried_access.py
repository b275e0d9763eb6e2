"""Carries over rules on paths and hosts. Where ours cannot say the same, the result is the stricter."""

import os
import re
from collections.abc import Iterable
from typing import Literal, NamedTuple

from sandbox.core import globs
from sandbox.core.policy.hosts import WEB_PORTS, parse_host_rule
from sandbox.core.policy.shapes import check_grant, check_pattern
from sandbox.drafts.draft import DROPPED, Draft, storable

MAX_ALTERNATIVES = 64  # from the braces of one pattern


class ImportedValue(NamedTuple):
    value: str
    origin: str  # as the source wrote it


class PathImporter:
    """Paths are as a profile writes them: absolute, from `~/`, or from the project."""

    def __init__(self, draft: Draft, project: str, home: str) -> None:
        self.draft, self.project, self.home = draft, project, home
        self.read_only = False

    def absolute(self, path: str) -> str:
        return globs.absolute(_without_contents(path), self.project, self.home)

    def make_read_only(self, origin: str) -> None:
        self.read_only = True
        self.draft.set("filesystem.project", "read", origin)

    def restrict(self, key: Literal["hide", "protect"], pattern: str, origin: str) -> None:
        pattern = _without_contents(pattern)
        whole = self.absolute(pattern)
        if key == "protect" and globs.within(self.project, whole):
            self.make_read_only(origin)
        if globs.within(self.project, whole) and whole != self.project:
            self.draft.note(DROPPED, f"{origin}: holds the project; of the rest, only system folders show")
            return
        if whole == self.project:
            if key == "protect":
                return
            pattern = "*"
        is_anywhere = key == "hide" and pattern.startswith("/**/")
        if is_anywhere:
            self.draft.note(DROPPED, f"{origin}: in the project and granted folders, but not in the system's")
        try:
            for alternative in _alternatives(pattern[is_anywhere:]):
                check_pattern(storable(alternative))
                self.draft.add(f"filesystem.{key}{'_everywhere' * is_anywhere}", alternative)
        except ValueError as error:
            self.draft.note(DROPPED, f"{origin}: NOT ENFORCED, add it by hand: {error}")

    def grant(self, key: Literal["read", "write"], path: str, origin: str) -> None:
        path, whole = _without_contents(path), self.absolute(path)
        try:
            if globs.within(whole, self.project) and (key == "read" or not self.read_only):
                return
            if globs.within(self.home, whole) or globs.within(self.project, whole):
                raise ValueError("too wide to grant unasked; name the folders that are needed")
            if whole in ("/tmp", "/private/tmp") or globs.within(whole, "/dev"):
                raise ValueError("the sandbox has one of its own")
            check_grant(storable(path))
            self.draft.add(f"filesystem.{key}", path)
        except ValueError as error:
            self.draft.note(DROPPED, f"{origin}: {error}")


def _without_contents(pattern: str) -> str:
    """A rule on a folder covers what is in it."""
    pattern = re.sub(r"^\$(?:HOME|\{HOME\})(?=/|$)", "~", pattern)
    return os.path.normpath(re.sub(r"(?:^|(?<=/))\*\*(?:/\*)?/?$", "", pattern) or ".")


def _alternatives(pattern: str) -> list[str]:
    patterns = [pattern]
    for each in patterns:
        if len(patterns) > MAX_ALTERNATIVES:
            raise ValueError("too many alternatives")
        if braces := re.search(r"\{([^{}]*,[^{}]*)\}", each):
            patterns += [
                each[: braces.start()] + part + each[braces.end() :] for part in braces[1].split(",")
            ]
    return [each for each in patterns if not re.search(r"\{[^{}]*,[^{}]*\}", each)]


def carry_hosts(draft: Draft, allowed: Iterable[ImportedValue], denied: Iterable[ImportedValue]) -> None:
    denials, uncarried = [], []
    for host in denied:
        try:
            parse_host_rule(host.value, denying=True)
            denials.append(host.value)
        except ValueError:
            uncarried.append(host)
            draft.note(DROPPED, f"{host.origin}: not a host rule, so no host that it may match is allowed")
    for host in allowed:
        try:
            ports = parse_host_rule(host.value).ports or WEB_PORTS
            for denial in uncarried:
                if not (port := re.fullmatch(r"\*:(\d{1,5})", denial.value)) or int(port[1]) in ports:
                    raise ValueError(f"{denial.origin} may override it")
            draft.add("network.allow", host.value)
        except ValueError as error:
            draft.note(DROPPED, f"{host.origin}: {error}")
    for name in denials:
        draft.add("network.deny", name)
