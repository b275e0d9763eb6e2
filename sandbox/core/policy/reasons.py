"""Why something is mounted, allowed or refused. Code decides by the kind, and never by the wording."""

from typing import Literal, NamedTuple

FLOOR_FOLDER = "/etc/sandbox"
FLOOR_FILE = f"{FLOOR_FOLDER}/policy.toml"  # the team's policy, and the source of its rules

ReasonKind = Literal[
    # Paths.
    "outside", "hidden", "git file", "protected", "git config", "toolchain", "read grant", "read-only",
    "write grant", "unprotected", "project", "repository", "private", "private home", "link", "flags",
    "hard link", "private folder", "cache", "set-up",
    # Commands and hosts.
    "default", "denied", "no network", "not listed", "open", "private address", "own address", "address",
    "host port", "published port", "credential", "asked", "revoked", "limit", "rule", "protocol",
    # What the broker carries.
    "remote", "push", "registry", "sign-in", "unconfirmed",
]  # fmt: skip

# The record stores these words, so they are part of its format. `Reason.read` tries them in this order.
_WORDING: dict[ReasonKind, str] = {
    "outside": "outside the project",
    "hidden": "hidden: {}",
    "git file": "protected: git {}",  # hooks, config or pointer
    "protected": "protected: {}",
    "git config": "git config: {}",  # the key that could run code
    "toolchain": "read-only: toolchain",
    "read-only": "read-only: {}",
    "read grant": "read-only: {}",
    "write grant": "granted: {}",
    "unprotected": "unprotected",
    "project": "the project",
    "repository": "the project's repository",
    "private": "private",
    "private folder": "private folder: {}",
    "cache": "cache: {}",
    "set-up": "read-only: named by {}",
    "private home": "the private home",
    "link": "leads to {}",
    "flags": "inode flags cannot be changed",
    "hard link": "hard-linked to a file outside, and {}",
    "default": "commands.default",
    "denied": "deny: {}",
    "no network": "no network",
    "not listed": "not on the allowlist",
    "open": "the network is open",
    "asked": "asked: {}",
    "revoked": "revoked: {}",
    "limit": "limit: {}",
    "private address": "private address",
    "own address": "the host's own address",
    "address": "{} address",  # loopback, link-local or multicast
    "host port": "host port {}",
    "published port": "published port {}",
    "credential": "credentials.{}",
    "remote": "git.remotes: {}",
    "push": "git.push: {}",
    "registry": "{}'s login",
    "sign-in": "the sign-in to {}",
    "unconfirmed": "{} needs a yes",
    "rule": "{}",  # as the user wrote it
    "protocol": "{}",  # what is wrong with the client's own words
}


class Reason(NamedTuple):
    kind: ReasonKind
    pattern: str = ""  # the rule, path or detail that this kind speaks of
    source: str = ""  # the profile, file or flag that gave it

    def __str__(self) -> str:
        is_refused_by_floor = self.is_floor and self.kind in ("hidden", "protected", "denied")
        names_source = is_refused_by_floor or self.is_grant
        return self.with_source if names_source else self.without_source

    @property
    def without_source(self) -> str:
        return _WORDING[self.kind].format(self.pattern)

    @property
    def with_source(self) -> str:
        return self.without_source + (f" ({self.source})" if self.source else "")

    @classmethod
    def read(cls, stored: str | None) -> "Reason":
        """From a stored file or network event. Of kinds that are worded alike, it gives the first."""
        stored = stored or ""
        source = FLOOR_FILE if stored.endswith(f" ({FLOOR_FILE})") else ""
        stored = stored.removesuffix(f" ({FLOOR_FILE})")
        for kind, wording in _WORDING.items():
            start, has_pattern, end = wording.partition("{}")
            if stored == wording or (has_pattern and stored.startswith(start) and stored.endswith(end)):
                return cls(kind, stored[len(start) : len(stored) - len(end)], source)
        return cls("rule", stored, source)

    @property
    def is_floor(self) -> bool:
        return self.source == FLOOR_FILE

    @property
    def is_grant(self) -> bool:
        return self.kind in ("read grant", "write grant")

    @property
    def is_protection(self) -> bool:
        return self.kind in ("protected", "git file")

    @property
    def is_read_only(self) -> bool:
        return self.kind in ("read-only", "read grant", "toolchain", "set-up")


OUTSIDE = Reason("outside")
UNTRACKED_ENV_FILES = Reason("hidden", "untracked .env files")
ROOTS_SECRETS = Reason("hidden", "root's secrets")
NO_NETWORK = Reason("no network")
