"""Each target by name. atheris and the property tests in tests/fuzz/ run the same functions."""

from fuzz.targets import commands, editors, gateway, git, git_refs, messages, remotes, streams

TARGETS = (
    gateway.TARGETS
    | git.TARGETS
    | git_refs.TARGETS
    | commands.TARGETS
    | streams.TARGETS
    | messages.TARGETS
    | remotes.TARGETS
    | editors.TARGETS
)
