"""The flags of `grant` and `revoke`, for typer and for the quick parser in `steering.py`."""

from typing import NamedTuple


class RuleFlag(NamedTuple):
    keyword: str  # of the API's `grant`
    metavar: str
    help: str


RULE_FLAGS = {
    "--allow-host": RuleFlag("hosts", "HOST[:PORT]", "A host rule."),
    "--allow": RuleFlag("commands", "RULE", "A command rule."),
    "--remote": RuleFlag("remotes", "NAME|ADDRESS", "A git remote."),
    "--push": RuleFlag("pushes", "PATTERN", "Branches."),
    "--allow-request": RuleFlag("requests", "'METHOD URL'", "A brokered request."),
    "--read": RuleFlag("read", "PATH", "To read."),
    "--write": RuleFlag("write", "PATH", "To write."),
    "--publish": RuleFlag("publish", "[HOST:]PORT", "A port inside, offered on the host."),
    "--host-port": RuleFlag("host_ports", "PORT", "A port of the host's loopback."),
}
