"""From a session's blocked acts to the narrowest rules that would have let them through.

The acts were the sandbox's choice, so nothing here is applied, and what is risky is commented out.
"""

import os
import re
import shlex
from collections.abc import Iterable
from typing import NamedTuple

from sandbox.core import globs
from sandbox.core.folders import Folders
from sandbox.core.policy.command_pattern import END, covers, parse_command_rule, surely_matches
from sandbox.core.policy.commands import BY_DEFAULT, grant_for
from sandbox.core.policy.hosts import parse_host, parse_host_rule, rule_for
from sandbox.core.policy.invocation import read_command
from sandbox.core.policy.layers import read_floor
from sandbox.core.policy.model import PAUSING_FILE_CALLS
from sandbox.core.policy.protection import FloorPaths
from sandbox.core.policy.reasons import FLOOR_FILE, UNTRACKED_ENV_FILES, Reason
from sandbox.core.policy.shapes import check_grant
from sandbox.core.text import plural
from sandbox.drafts.draft import Draft, TomlValue, storable
from sandbox.drafts.sensitive import caution_for_command, caution_for_host, caution_for_path
from sandbox.record.rows import Record
from sandbox.record.sessions import Info
from sandbox.report import wording
from sandbox.report.traffic import Unserved

MOST_SUGGESTIONS = 200
MOST_EVIDENCE = 3  # lines for one suggestion
MOST_EXACT_FORMS = 3  # of one command, before its rule is widened to the program and verbs
LONGEST_EXACT_RULE = 120
UNHELPED = "Nothing to add for these"

_WRITABLE_MOUNTS = ("write", "overlay", "scratch")
_BROKER_KEYS = {"--remote": "git.remotes", "--push": "git.push", "--allow-request": "network.requests"}


class _Suggestion(NamedTuple):
    key: str  # of the profile; empty where nothing can be added, and `value` says why
    value: TomlValue
    caution: str | None = None


class _Evidence:
    def __init__(self) -> None:
        self.count = 0
        self.lines: dict[str, int] = {}  # each act's first event
        self.exact_forms: set[str | None] = set()


def learn_from(events: Iterable[Record], info: Info, folders: Folders) -> Draft:
    learner = _Learner(info, folders)
    unserved = Unserved()
    for event in events:
        if event["action"] == "start":
            learner.commands = event["commands"]
            learner.mounts = {mount["path"]: mount for mount in event["plan"]["mounts"]}
            learner.floor_paths = FloorPaths.recorded_in(event["plan"])
        elif event["outcome"] == "blocked" and event["kind"] != "policy":
            learner.add(event)
        elif event["kind"] == "network":
            unserved.add(event)
    for event in unserved.first_tries.values():
        learner.add(event)
    return learner.draft()


class _Learner:
    def __init__(self, info: Info, folders: Folders) -> None:
        self.info, self.folders = info, folders
        self._floor = read_floor(folders)
        self.commands: Record = {}
        self.mounts: dict[str, Record] = {}
        self.floor_paths = FloorPaths([], [], [])
        self.found: dict[_Suggestion, _Evidence] = {}
        self.left_out = 0

    def add(self, event: Record) -> None:
        suggest = {"process": self._for_command, "file": self._for_file}.get(event["kind"], self._for_host)
        try:
            suggestions = suggest(event, str(event.get("rule", "")))
        except ValueError as error:
            suggestions = [_Suggestion("", f"no rule can name it: {error}")]
        actor = wording.base_name(event.get("program")) if event["kind"] != "process" else ""
        act = f"{event['action']} {wording.subject(event['kind'], event, self.info.project, 100)}"
        for suggestion in dict.fromkeys(suggestions):
            if suggestion not in self.found and len(self.found) >= MOST_SUGGESTIONS:
                self.left_out += 1
                continue
            evidence = self.found.setdefault(suggestion, _Evidence())
            evidence.count += 1
            if len(evidence.lines) < MOST_EVIDENCE:
                evidence.lines.setdefault(act + (f" ({actor})" if actor else ""), event["seq"])
            if suggestion.key == "commands.allow" and len(evidence.exact_forms) <= MOST_EXACT_FORMS:
                evidence.exact_forms.add(_exact_rule(event))

    def draft(self) -> Draft:
        draft = Draft(f"Nothing was blocked in session {self.info.id}.")
        if self.found:
            draft.heading = [
                f"What would have let session {self.info.id} do what was blocked. Nothing is applied.",
                "The sandboxed command chose these acts: keep only what you want it to do.",
            ]
        if self.info.observe not in PAUSING_FILE_CALLS:
            draft.heading.append(f"At --observe {self.info.observe}, refused writes are not recorded.")
        for (key, value, caution), evidence in self.found.items():
            lines = [f"event {seq}: {act}" for act, seq in evidence.lines.items()]
            if evidence.count > len(lines):
                lines[-1] += f", and {evidence.count - len(lines):,} more"
            if not key:
                for line in lines:
                    draft.note(UNHELPED, f"{line}: {value}")
                continue
            if caution:
                lines.append(f"CAUTION: {caution}")
            exact = sorted(filter(None, evidence.exact_forms))
            narrow = 0 < len(exact) == len(evidence.exact_forms) <= MOST_EXACT_FORMS
            for index, each in enumerate(exact if narrow else [value]):
                draft.add(key, each, *([] if index else lines), active=not caution)
        if self.left_out:
            draft.note("Left out", f"{plural(self.left_out, 'more act')}; see `sandbox log --blocked`")
        return draft

    def _for_command(self, event: Record, rule: str) -> list[_Suggestion]:
        if self._floor and any(rule in (self._floor.value("commands", key) or ()) for key in ("deny", "ask")):
            return [_Suggestion("", f'no profile lifts the rule "{rule}" of {FLOOR_FILE}')]
        if rule in self.commands.get("deny", ()):
            return [_Suggestion("", f'a deny always wins; remove the rule "{rule}"')]
        if rule != str(BY_DEFAULT) and rule not in self.commands.get("ask", ()):
            return [_Suggestion("", rule)]
        argv = _as_executed(event)
        grant = grant_for(read_command(argv[0], argv[1:])) if rule == str(BY_DEFAULT) else rule
        parse_command_rule(storable(grant))
        return [_Suggestion("commands.allow", grant, caution_for_command(argv))]

    def _for_host(self, event: Record, rule: str) -> list[_Suggestion]:
        if event["outcome"] != "blocked":
            caution = "nothing inside listened there; this opens a service of the host's own"
            return [_Suggestion("network.host_ports", event["port"], caution)]
        flag, *words = shlex.split(event.get("allow") or "-")
        if flag in _BROKER_KEYS:
            return [_Suggestion(_BROKER_KEYS[flag], storable(words[0]), "this is done with your own login")]
        if event["action"] in ("push", "sign"):
            return [_Suggestion("", event.get("error") or "no rule allows this; it needs a yes each time")]
        # With the network off there is no gateway to say whether a rule would help.
        if event.get("host") and ("allow" in event or Reason.read(rule).kind == "no network"):
            value = rule_for(parse_host(event["host"]), event.get("port"))
            parse_host_rule(value)
            return [_Suggestion("network.allow", value, caution_for_host(event["host"], Reason.read(rule)))]
        return [_Suggestion("", rule)]

    def _for_file(self, event: Record, rule: str) -> list[_Suggestion]:
        reason = Reason.read(rule)
        detail = reason.pattern
        if reason.is_floor:
            return [_Suggestion("", f"no profile lifts {reason}")]
        if reason.kind == "hidden":
            if reason != UNTRACKED_ENV_FILES:
                return [_Suggestion("", f"CAUTION: it may hold credentials, and is hidden by {detail}")]
            key = "filesystem.read" if event["action"] == "read" else "filesystem.write"
            return [_Suggestion(key, self._spelled(event["path"]), ".env files hold credentials")]
        paths = [event["path"], *([event["target"]] if event["action"] == "rename" else [])]
        if reason.is_protection or reason.kind == "git config":
            # A read-only mount is lifted whole or not at all.
            walls = [m["path"] for m in map(self._mount_at, paths) if m.get("rule") == rule]
            path = walls[0] if walls else next((p for p in paths if globs.within(p, detail)), paths[-1])
            setting = f" ({detail})" if reason.kind == "git config" else ""
            caution = f"a protected path{setting}: what is written there can run on the host later"
            return [_Suggestion("filesystem.unprotect", self._spelled(path), caution)]
        if reason.kind != "outside" and not reason.is_read_only:
            return [_Suggestion("", rule)]
        if barred := self.floor_paths.refusal(paths[-1], writes=event["action"] != "read"):
            return [_Suggestion("", f"no profile lifts {barred}")]
        refused = [path for path in paths if self._mount_at(path).get("kind") not in _WRITABLE_MOUNTS]
        return [self._write_grant(path, event["action"]) for path in refused or paths]

    def _mount_at(self, path: str) -> Record:
        return next((self.mounts[each] for each in globs.lineage(path) if each in self.mounts), {})

    def _write_grant(self, path: str, action: str) -> _Suggestion:
        """A grant is a mount: of the file, if only its content changes, else of the nearest folder."""
        if action not in ("write", "attributes"):
            path = os.path.dirname(path)
        path = next(each for each in globs.lineage(path) if os.path.exists(each))
        real = os.path.realpath(path)
        if any(globs.within(real, own) for own in (self.folders.state, self.folders.config, "/proc", "/sys")):
            return _Suggestion("", "that folder cannot be granted")
        caution = caution_for_path(real, self.info.project, self.folders.home)
        if real != path:
            caution = f"a link to {real}" + (f": {caution}" if caution else "")
        return _Suggestion("filesystem.write", self._spelled(path), caution)

    def _spelled(self, path: str) -> str:
        if globs.within(path, self.info.project):
            path = wording.in_project(path, self.info.project)
            path = f"./{path}" if path[0] in "~!$" else path
        elif globs.within(path, self.folders.home):
            path = "~" + path.removeprefix(self.folders.home)
        check_grant(storable(path))
        return path


def _as_executed(event: Record) -> list[str]:
    return list(event["argv"] or [event["program"]])


def _exact_rule(event: Record) -> str | None:
    argv = _as_executed(event)
    words = shlex.join([os.path.basename(argv[0]), *argv[1:]])
    if len(words) > LONGEST_EXACT_RULE or not words.isprintable() or re.search(r"\*|redacted", words):
        return None
    try:
        pattern = parse_command_rule(rule := f"{words} {END}")
    except ValueError:
        return None
    # An alias would not lift the rule that asked about what it stands for.
    asked = None if event["rule"] == str(BY_DEFAULT) else parse_command_rule(event["rule"])
    if asked and not covers(asked, pattern):
        return None
    return rule if any(surely_matches(pattern, each) for each in read_command(argv[0], argv[1:])) else None
