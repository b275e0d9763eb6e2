"""Holds a merged policy to the team's floor, whatever the later layers and the flags have said.

The floor is also an ordinary layer, which gives its other keys as defaults. Its rules have `FLOOR_FILE` as
their source. That is how the rule book, the walls and the gateway know which ones to make no exception to.
"""

from collections.abc import Iterator
from typing import Any, get_args

from sandbox.core.errors import SandboxError
from sandbox.core.policy.model import Floor, Level, Policy, Rule, SessionSettings
from sandbox.core.policy.reasons import FLOOR_FILE
from sandbox.core.policy.settings import SECTIONS, settings_of

_LISTS = {
    "filesystem": ("hide", "hide_everywhere", "protect"),
    "network": ("deny",),
    "commands": ("deny", "ask"),
    "session": ("plugins",),
}


def hold_to(floor: Floor, policy: Policy) -> Policy:
    def changed(name: str, key: str, value: object) -> Policy:
        return policy._replace(**{name: getattr(policy, name)._replace(**{key: value})})

    for name, key in ((name, key) for name, keys in _LISTS.items() for key in keys):
        # They come first, so that a refusal names them and not a rule that the user could remove.
        rules = [Rule(text, FLOOR_FILE) for text in floor.value(name, key) or ()]
        policy = changed(name, key, tuple(dict.fromkeys([*rules, *getattr(getattr(policy, name), key)])))
    notes = []
    for name, key, most in _ceilings(floor):
        if not (wanted := getattr(getattr(policy, name), key)) or wanted > most:
            policy, show = changed(name, key, most), settings_of(SECTIONS[name])[key].kind.show
            instead = f", not {show(wanted)}" if wanted else ""
            notes.append(f"{name}.{key} is {show(most)}{instead}: {FLOOR_FILE} sets that limit")
    if floor.value("filesystem", "hide_env_files") and not policy.filesystem.hide_env_files:
        policy = changed("filesystem", "hide_env_files", True)
        notes.append(f".env files stay hidden: {FLOOR_FILE} sets filesystem.hide_env_files")
    return policy._replace(floor=floor._replace(notes=tuple(notes)))


def _ceilings(floor: Floor) -> Iterator[tuple[str, str, Any]]:
    yield from (("limits", key, most) for key, most in floor.table.get("limits", {}).items())
    if floor.value("limits", "timeout"):  # a command that ignores TERM runs on for this long
        yield "session", "stop_grace", floor.value("session", "stop_grace") or SessionSettings().stop_grace


def binding(floor: Floor) -> dict[str, Any]:
    """Those of its keys that nothing lifts, each as `section.key` with its value."""
    keys = [(name, key) for name, listed in _LISTS.items() for key in listed]
    keys += [("filesystem", "hide_env_files"), ("session", "observe")]
    found = {f"{name}.{key}": value for name, key in keys if (value := floor.value(name, key))}
    return found | {f"{name}.{key}": most for name, key, most in _ceilings(floor)}


def require_level(floor: Floor, level: Level) -> None:
    has_rules = floor.value("commands", "deny") or floor.value("commands", "ask")
    least = max(floor.value("session", "observe") or "basic", "light" if has_rules else "basic", key=_rank)
    if _rank(level) < _rank(least):
        why = "sets session.observe" if least == floor.value("session", "observe") else "has command rules"
        raise SandboxError(
            f"--observe {level} is too little, since {FLOOR_FILE} {why}. Use --observe {least}"
        )


def _rank(level: str) -> int:
    return get_args(Level).index(level)
