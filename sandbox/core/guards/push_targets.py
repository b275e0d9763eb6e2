"""Tells whether a push goes to a confirmed remote, so that the broker will judge it and no rule need ask.

A guard, like the rule: a push that this misjudges still needs a host that the user allowed.
"""

from collections.abc import Sequence

from sandbox.core.git.addresses import parse_remote, rewritten
from sandbox.core.guards.git_aliases import Read, settings_seen_by
from sandbox.core.policy.invocation import Invocation, fits
from sandbox.core.policy.remotes import DEFAULT_REMOTE

_VERBS = {"git": (("push",), ("lfs", "push")), "jj": (("git", "push"),)}


def brokered_target(
    pushes: Sequence[Invocation], brokered: Sequence[str], cwd: str, environ: dict[str, str], read: Read
) -> str | None:
    """The address that they go to, if each is a push and can go to confirmed ones only."""
    keys = []
    for push in pushes:
        verb = next(
            (each for each in _VERBS.get(push.program.name, ()) if push.texts[: len(each)] == each), None
        )
        if not verb or push.indirect:
            return None
        settings = list(settings_seen_by(push, cwd, environ, read))
        given = push.texts[len(verb) :][:1] if push.program.name == "git" else _values(push, "--remote")
        chosen = [
            value for key, value in settings if key.endswith((".remote", ".pushremote", ".pushdefault"))
        ]
        # Which branch is checked out is not looked up, so all their remotes must do.
        for name in given or _values(push, "--repo") or {DEFAULT_REMOTE, *filter(None, chosen)} - {"."}:
            addresses = [parse_remote(url) for url in _push_urls(name, settings)]
            keys += [each.key if each else "" for each in addresses]
    return keys[0] if keys and all(any(fits(pattern, key) for pattern in brokered) for key in keys) else None


def _values(push: Invocation, flag: str) -> list[str]:
    attached = [each.partition("=")[2] for each in push.flags if each.startswith(f"{flag}=")]
    return attached or [word.text for word in push.words if word.after == flag]


def _push_urls(name: str, settings: list[tuple[str, str | None]]) -> list[str]:
    def given(field: str) -> list[str]:
        return [value or "" for key, value in settings if key.lower() == f"remote.{name}.{field}".lower()]

    lowered = [
        (f"{key.rpartition('.')[0]}.{key.rpartition('.')[2].lower()}", value) for key, value in settings
    ]
    if for_pushes := given("pushurl"):
        return [rewritten(url, lowered) for url in for_pushes]
    changed = ((url, rewritten(url, lowered, "pushinsteadof")) for url in given("url") or [name])
    return [rewritten(url, lowered) if url == for_push else for_push for url, for_push in changed]
