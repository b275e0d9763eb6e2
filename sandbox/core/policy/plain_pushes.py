"""How far a rule that allows `git push` goes, where no broker judges the push on the wire. No I/O."""

from sandbox.core.policy.command_pattern import CommandPattern
from sandbox.core.policy.invocation import Invocation, fits

DRASTIC = frozenset(("--force", "--delete"))
_MORE_REFS = frozenset(("--all", "--branches", "--tags", "--follow-tags", "--repo"))


def is_push(name: str, words: tuple[str, ...]) -> bool:
    return name == "git" and words[:1] == ("push",)


def drastic_flags(push: Invocation) -> frozenset[str]:
    """What it amounts to: `+main` is forced, and so may be whatever `-c remote.…` adds."""
    reconfigured = any(value.lower().startswith("remote.") for _, value in push.leading)
    return _amounting_to(push.flags | push.implied) | ({"--force"} if reconfigured else set())


def _amounting_to(flags: frozenset[str]) -> frozenset[str]:
    meant = {"--force-with-lease": ["--force"], "--mirror": DRASTIC, "--prune": ["--delete"]}
    return DRASTIC & {each for flag in flags for each in meant.get(flag, [flag])}


def reaches(pattern: CommandPattern, is_answer: bool, push: Invocation) -> bool:
    """A bare `git push` that the user wrote covers every push. An answer, or a rule that names where, covers
    forced ones and deletions only if it says so. One that names branches covers no other ref.
    """
    if (is_answer or pattern.words[1:]) and drastic_flags(push) - _amounting_to(pattern.flags):
        return False
    if not (branches := pattern.words[2:]):
        return True
    if _MORE_REFS & push.flags - pattern.flags:
        return False
    return all(
        any(fits(wanted, refspec) and (":" in wanted or ":" not in refspec) for wanted in branches)
        for refspec in push.texts[2:]
    )
