"""The rules of `[git]`: which repositories get the user's login, and which branches may be pushed. No I/O."""

import re
from collections.abc import Mapping, Sequence

from sandbox.core.git.addresses import RemoteAddress, parse_remote
from sandbox.core.policy.invocation import fits
from sandbox.core.policy.model import RemoteAccess, RemoteSettings, Rule

DEFAULT_REMOTE = "origin"


def is_name(rule: str) -> bool:
    return ":" not in rule


def address_pattern(rule: str) -> str:
    """An address, or one that ends in `/*` for all below it. Raises ValueError."""
    is_wide = rule.endswith(("/*", ":*"))
    if not (address := parse_remote(f"{rule[:-1]}x" if is_wide else rule)):
        raise ValueError(
            "an address is like https://example.com/team/app, git@example.com:team/app or …/team/*"
        )
    return f"{address.key[:-1]}*" if is_wide else address.key


def check_remote_rule(rule: str) -> None:
    if not is_name(rule):
        address_pattern(rule)
    elif not re.fullmatch(r"[^\s*]+", rule):
        raise ValueError(f"{rule!r} is neither a remote's name nor an address")


def check_push_rule(rule: str) -> None:
    """`BRANCH`, or `REMOTE BRANCH`."""
    remote, _, branch = rule.rpartition(" ")
    if remote:
        check_remote_rule(remote)
    if branch.startswith("refs/") and not branch.startswith("refs/heads/"):
        raise ValueError(f"{branch!r} is not a branch; any other ref always asks")
    if not re.fullmatch(r"[^\s~^:?\[\\+-][^\s~^:?\[\\]*", branch):
        raise ValueError(f"{branch!r} is not a branch's name, or a pattern such as agent/*")


def resolve(settings: RemoteSettings, names: Mapping[str, Sequence[str]]) -> RemoteAccess:
    """`names` has the addresses that each remote's name may stand for.

    A yes to fetching from a repository lets nothing be pushed there. So a branch alone counts only on the
    remotes that a flag or a profile names or, with none, on origin. A push needs the login, so its
    rule confirms the remote too.
    """

    def addresses(rule: str) -> list[str]:
        return [*names.get(rule, ())] if is_name(rule) else [address_pattern(rule)]

    named = [rule.text for rule in settings.remotes if rule.origin != "answer" or is_name(rule.text)]
    pushes = []
    for rule in settings.push:
        remote, _, branch = rule.text.rpartition(" ")
        for each in [remote] if remote else named or [DEFAULT_REMOTE]:
            pushes += [(address, branch.removeprefix("refs/heads/"), rule) for address in addresses(each)]
    remotes = [(address, rule) for rule in settings.remotes for address in addresses(rule.text)]
    remotes += [(address, rule) for address, _, rule in pushes if address not in dict(remotes)]
    own = [address for each in (DEFAULT_REMOTE, *named) for address in addresses(each)]
    return RemoteAccess(tuple(remotes), tuple(pushes), tuple(dict.fromkeys(own)))


def spellings(rule: str, is_push: bool, names: Mapping[str, Sequence[str]]) -> list[str]:
    """As it is, and as an answer would have been kept. Raises ValueError."""
    remote, space, branch = rule.rpartition(" ") if is_push else (rule, "", "")
    keys = names.get(remote, ()) if is_name(remote) else [address_pattern(remote)]
    return [rule, *(f"{key}{space}{branch}" for key in keys)]


def confirming(access: RemoteAccess, address: RemoteAddress) -> Rule | None:
    return next((rule for pattern, rule in access.remotes if fits(pattern, address.key)), None)


def allowing_push(access: RemoteAccess, address: RemoteAddress, branch: str) -> Rule | None:
    fitting = (rule for where, name, rule in access.pushes if fits(where, address.key) and fits(name, branch))
    return next(fitting, None)


def may_push_somewhere(access: RemoteAccess, address: RemoteAddress) -> bool:
    return any(fits(where, address.key) for where, _, _ in access.pushes)
