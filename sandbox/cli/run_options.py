"""The options of `run`: one table, and a parser for it that is quicker to load than typer."""

from typing import Any, NamedTuple, NoReturn

from sandbox.core.errors import SandboxError
from sandbox.core.policy.options import Options


class Option(NamedTuple):
    field: str  # of `Options`
    metavar: str | None  # None for a switch
    panel: str
    help: str
    short: str | None = None
    type: type = str

    @property
    def names(self) -> list[str]:
        return [*filter(None, [self.short]), "--" + self.field.replace("_", "-")]

    @property
    def repeatable(self) -> bool:
        return bool(Options._field_defaults[self.field] == ())


TABLE = (
    Option("profile", "NAME|FILE", "Policy", "A profile to layer over `default`. Repeatable.", "-p"),
    Option("project", "DIR", "Files", "Default: the enclosing git work tree, else this folder."),
    Option("read", "PATH", "Files", "Show a host path, read-only. Repeatable."),
    Option("write", "PATH", "Files", "Show a host path, writable. Repeatable."),
    Option("hide", "PATH", "Files", "Hide a path or glob. Repeatable."),
    Option("stage", None, "Files", "Hold the project's changes until `sandbox apply`."),
    Option("in_stage", "SESSION", "Files", "Go on in the stage of an earlier session."),
    Option("fresh_home", None, "Files", "Use a throw-away home."),
    Option("env", "NAME[=VALUE]", "Policy", "Pass or set a variable. Repeatable."),
    Option("net", "none|allowlist|open", "Network", "Default: none, unless a host is allowed."),
    Option("allow_host", "HOST[:PORT]", "Network", "A name, *.name, address or range. Repeatable."),
    Option("host_port", "PORT", "Network", "Reach one port of the host's loopback. Repeatable.", type=int),
    Option("publish", "PORT", "Network", "Offer one port on the host's loopback. Repeatable.", type=int),
    Option("allow", "RULE", "Commands", "Run without asking, such as 'git push'. Repeatable."),
    Option("ask", "RULE", "Commands", "Ask first. Repeatable."),
    Option("deny", "RULE", "Commands", "Refuse. Repeatable."),
    Option("observe", "basic|light|full|reads", "Policy", "How much is recorded. Default: full."),
    Option("auto", None, "Policy", "Add the agent's own flag for working without its prompts."),
    Option("timeout", "DURATION", "Limits", "Such as 90s or 2h."),
    Option("memory", "SIZE", "Limits", "For the whole tree, such as 4GiB."),
    Option("max_processes", "N", "Limits", "For the whole tree, such as 512.", type=int),
    Option("detach", None, "Session", "Run in the background, and print the session's id.", "-d"),
    Option("name", "NAME", "Session", "A name to use in place of the id."),
    Option("quiet", None, "Session", "Print no closing summary.", "-q"),
)


_BY_NAME = {name: option for option in TABLE for name in option.names}


def parse(words: list[str]) -> tuple[Options, list[str]] | None:
    """The options and the command, or None if help is wanted. A mistake has status 125, like any refusal."""
    given: dict[str, Any] = {}
    rest = list(words)
    while rest and rest[0].startswith("-") and (word := rest.pop(0)) != "--":
        name, separator, text = (
            word.partition("=") if word.startswith("--") else (word[:2], word[2:], word[2:])
        )
        if name in ("-h", "--help"):
            return None
        option = _BY_NAME.get(name) or _refuse_unknown(name)
        if option.metavar:
            if not separator and not rest:
                raise SandboxError(f"{name} needs a value: {option.metavar}")
            value = _convert(option, text if separator else rest.pop(0))
            given[option.field] = (*given.get(option.field, ()), value) if option.repeatable else value
            continue
        given[option.field] = True
        if separator and name != option.short:
            raise SandboxError(f"{name} takes no value")
        if separator:
            rest.insert(0, f"-{text}")  # as in -dq
    if not rest:
        raise SandboxError("run needs a command, as in `sandbox run claude`; see `sandbox run --help`")
    return Options(**given), rest


def _convert(option: Option, text: str) -> object:
    try:
        return option.type(text)
    except ValueError:
        raise SandboxError(f"{option.names[-1]}: {text!r} is not a whole number") from None


def _refuse_unknown(name: str) -> NoReturn:
    import difflib

    nearest = difflib.get_close_matches(name, _BY_NAME, 1) if name.startswith("--") else []
    advice = f"did you mean {nearest[0]}?" if nearest else "see `sandbox run --help`"
    raise SandboxError(f"run has no option {name} ({advice})")
