"""What the user's git config says about signing."""

from collections.abc import Iterable
from typing import NamedTuple

from sandbox.core.git.user import is_true

SWITCHES = ("commit.gpgsign", "tag.gpgsign", "tag.forcesignannotated")
_PROGRAMS = {"openpgp": "gpg", "ssh": "ssh-keygen", "x509": "gpgsm"}


class SigningSettings(NamedTuple):
    format: str
    program: str
    key: str
    key_command: str  # for ssh, where no key is named
    person: str  # whose key gpg takes, where none is named
    allowed_signers: str
    switches: list[str]  # that are on

    @classmethod
    def of(cls, entries: Iterable[tuple[str, str | None]]) -> "SigningSettings":
        given = {
            "gpg.openpgp.program" if key == "gpg.program" else key.lower(): value for key, value in entries
        }
        text = {key: value or "" for key, value in given.items()}.get
        kind = text("gpg.format") or "openpgp"
        return cls(
            kind,
            text(f"gpg.{kind}.program") or _PROGRAMS.get(kind, ""),
            text("user.signingkey", ""),
            text("gpg.ssh.defaultkeycommand", ""),
            f"{text('user.name', '')} <{text('user.email', '')}>".lstrip(),
            text("gpg.ssh.allowedsignersfile", ""),
            [key for key in SWITCHES if key in given and is_true(given[key])],
        )

    def problem(self) -> str | None:
        if not self.program:
            return f"gpg.format is {self.format!r}, which git does not know"
        if self.format == "ssh" and not (self.key or self.key_command):
            return "your git config names no user.signingKey"
        return None
