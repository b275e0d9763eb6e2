"""The policy of a running session: the files as last loaded, with this session's grants and revocations."""

from collections.abc import Callable
from typing import Literal

from sandbox.core.errors import SandboxError
from sandbox.core.ipc.events import About, Grantable, Reload, RuleChange
from sandbox.core.ipc.messages import Question, RulesChanged
from sandbox.core.ipc.requests import GRANTED_IN, REFUSALS, refusal_of
from sandbox.core.policy.command_pattern import CommandPattern, covers, parse_command_rule
from sandbox.core.policy.commands import GRANTED
from sandbox.core.policy.hosts import HostRule, judge_host, parse_host_rule
from sandbox.core.policy.model import Policy, RemoteSettings, Rule, Rules
from sandbox.core.policy.reasons import Reason
from sandbox.core.policy.settings import KINDS
from sandbox.core.supervisor import reloading
from sandbox.core.supervisor.policy_files import PolicyFiles
from sandbox.core.supervisor.reloading import allow_rules
from sandbox.core.supervisor.run import Run

REVOKED = "revoked in this session"

Action = Literal["grant", "revoke"]


class LivePolicy:
    def __init__(
        self,
        run: Run,
        files: PolicyFiles,
        notify: Callable[[str, bool], None],
        steer: Callable[[Action, list[tuple[Grantable, Rule]]], None],
    ) -> None:
        """`steer` is given the paths and ports that a reload adds or takes away."""
        self._run, self._launch, self._files = run, run.launch, files
        self._notify, self._steer = notify, steer
        self._on_disk = run.launch.policy  # as last read
        self._loaded = self._on_disk  # without the edits that need a restart
        self.current = self._loaded  # with this session's grants and revocations
        self._host_ports = run.launch.network.network.host_ports
        self._refused: set[str] = set()  # by an answer in this session
        self._unrefused: set[str] = set()  # granted since, whatever `session.refuse` lists
        self._granted: dict[About, dict[object, str]] = {about: {} for about in GRANTED_IN}
        self._revoked: dict[About, set[object]] = {about: set() for about in GRANTED_IN}
        self._denied_hosts: dict[object, str] = {}
        self.hosts_allowed_once: set[str] = set()  # HOST:PORT; their connections may still be open

    def has_granted(self, question: Question) -> bool:
        return question.grant in self._granted.get(question.kind, {}).values()

    def refusal_for(self, question: Question) -> str | None:
        """Why it gets a no without being shown."""
        wanted = refusal_of(question.kind, question.grant, question.subject)
        if wanted in self._refused:
            return REFUSALS["session"]
        for rule in self._loaded.session.refuse:
            text = rule.text.lower() if question.kind == "link" else rule.text  # a host has no case
            if text == wanted and wanted not in self._unrefused:
                return REFUSALS["always"] if rule.origin == "answer" else f"{rule.source} refuses it"
        return None

    def refuse(self, refusal: str, always: bool) -> None:
        if always:
            self._remember(None, refusal)
        self._refused.add(refusal)
        self._unrefused.discard(refusal)

    def check(self, action: Action, rules: list[tuple[About, str]]) -> None:
        for about, text in rules:
            if about not in GRANTED_IN:
                raise SandboxError(f"no rule can allow a {about}")
            if action == "grant":
                self._check_grant(about, text)
            else:
                self._check_revoke(about, self._as_listed(about, text))

    def change(self, action: Action, rules: list[tuple[About, str]], host_ports: tuple[int, ...]) -> None:
        """After `check`."""
        self._host_ports = host_ports
        for about, text in rules:
            if action == "grant":
                self._grant(about, text)
            else:
                self._revoke(about, self._as_listed(about, text))
            self._run.record(RuleChange(action, about, text, Reason("rule", text)))
        self._publish()
        self._files.note_exposed()

    def grant_answer(self, about: About, text: str, always: bool) -> None:
        if always:
            self._remember(about, text)
        self._grant(about, text)
        self._publish()

    def _remember(self, about: About | None, rule: str) -> None:
        from sandbox.core.supervisor.standing_answers import remember

        remember(self._launch.folders, self._launch.mounts.project, about, rule)

    def reload(self) -> None:
        try:
            self._take_edits(self._files.read())
        except (SandboxError, OSError) as error:
            self._report(f"the policy stays as it was: {error}", "failed")

    def _take_edits(self, edited: Policy) -> None:
        if edited == self._on_disk:
            self._report("policy reloaded; nothing changed", quietly=True)
            return
        self._on_disk, old = edited, self._loaded
        self._loaded = new = reloading.with_edits(old, edited, self._has_network(), self._has_remotes())
        self._publish()
        before, now = reloading.paths_and_ports(old), reloading.paths_and_ports(new)
        for (about, text), rule in before.items():
            if (about, text) not in now:
                self._steer("revoke", [(about, rule)])
        for (about, text), rule in now.items():
            if (about, text) not in before:
                self._steer("grant", [(about, rule)])
        if waiting := reloading.differences(new, edited):
            self._report(
                f"policy reloaded, but a change to {', '.join(waiting)} needs a restart", restart=waiting
            )
        else:
            # Our own record of an "always" answer needs no announcement.
            self._report("policy reloaded", quietly=reloading.rules_of(new) == reloading.rules_of(old))

    def _report(
        self,
        message: str,
        outcome: Literal["done", "failed"] = "done",
        restart: list[str] | None = None,
        quietly: bool = False,
    ) -> None:
        self._run.record(Reload(message, restart or [], outcome=outcome))
        if not quietly:
            self._notify(message, outcome == "failed" or bool(restart))

    def _has_network(self) -> bool:
        return self._launch.network.can_grant_hosts

    def _has_remotes(self) -> bool:
        return bool((git := self._launch.network.git) and git.door.carries_ssh)

    def _check_grant(self, about: About, text: str) -> None:
        parsed = _parse(about, text)
        if about == "host" and not self._has_network():
            raise SandboxError("this session has no network; start it again with --net allowlist")
        if about in ("remote", "push"):
            self._check_remote(text if about == "remote" else text.rpartition(" ")[0])
        denying = {"command": self._loaded.commands.deny, "host": self._loaded.network.deny}
        for rule in denying.get(about, ()):
            if _covers(_parse(about, rule.text, denying=True), parsed):
                advice = "" if rule.is_floor else "; edit it instead"
                raise SandboxError(f"deny rule {rule.text!r} ({rule.source}) wins over any grant{advice}")
        for rule in self._loaded.commands.ask if about == "command" else ():
            if rule.is_floor and _covers(_parse(about, rule.text), parsed):
                raise SandboxError(f"rule {rule.text!r} ({rule.source}) asks each time, whatever is granted")

    def _check_remote(self, remote: str) -> None:
        from sandbox.core.policy.remotes import is_name

        if not ((git := self._launch.network.git) and self._has_remotes()):
            raise SandboxError("git has no way out of this session; start it again with --remote")
        if remote and is_name(remote) and (problem := git.problem_with(remote)):
            raise SandboxError(problem)
        access = git.access(RemoteSettings((Rule(remote, GRANTED),) if remote else ()))
        if len(git.judged_on_the_wire(access)) < len(access.remotes):
            raise SandboxError(
                f"this session has no broker for the host of {remote}; start it again with --remote"
            )

    def _check_revoke(self, about: About, text: str) -> None:
        if not self._is_listed(about, text) and not (about == "host" and self._is_reached(text)):
            latest = dict.fromkeys(rule.text for rule in allow_rules(self.current, about)[-10:])
            rules = ", ".join(map(repr, latest)) or "none"
            raise SandboxError(f"nothing to revoke: {text!r} is not allowed by a rule (the latest: {rules})")

    def _as_listed(self, about: About, text: str) -> str:
        """A remote goes by its name, and by several spellings of its address."""
        if about not in ("remote", "push") or not (git := self._launch.network.git):
            return text
        from sandbox.core.gateway.git_plan import by_name
        from sandbox.core.policy.remotes import spellings

        _parse(about, text)
        listed = (
            each
            for each in spellings(text, about == "push", by_name(git.named))
            if self._is_listed(about, each)
        )
        return next(listed, text)

    def _is_listed(self, about: About, text: str) -> bool:
        return _parse(about, text) in (_parse(about, rule.text) for rule in allow_rules(self.current, about))

    def _is_reached(self, text: str) -> bool:
        revoked = _parse("host", text)
        once = any(_covers(revoked, _parse("host", each)) for each in self.hosts_allowed_once)
        return once or _reaches(self.current, text)

    def _grant(self, about: About, text: str) -> None:
        parsed = _parse(about, text)
        self._granted[about][parsed] = text
        self._denied_hosts.pop(parsed, None)
        self._refused.discard(f"{about} {text}")
        self._unrefused.add(f"{about} {text}")

    def _revoke(self, about: About, text: str) -> None:
        parsed, listed = _parse(about, text), self._is_listed(about, text)
        self._granted[about].pop(parsed, None)
        self._revoked[about].add(parsed)
        # A wider rule, or an answer of "once", would keep its connections open.
        if about == "host" and (not listed or _reaches(self._effective(), text)):
            self._denied_hosts[parsed] = text

    def _effective(self) -> Policy:
        def kept(about: About, rules: Rules) -> Rules:
            revoked = self._revoked[about]
            return tuple(rule for rule in rules if not revoked or _parse(about, rule.text) not in revoked)

        def granted(about: About) -> Rules:
            return tuple(Rule(text, GRANTED, "answer") for text in self._granted[about].values())

        commands, network, git = self._loaded.commands, self._loaded.network, self._loaded.git
        if network.mode == "none" and self._granted["host"]:
            network = network._replace(mode="allowlist", allow=(), registries=(), unlisted="deny")
        return self._loaded._replace(
            commands=commands._replace(allow=kept("command", commands.allow) + granted("command")),
            network=network._replace(
                allow=kept("host", network.allow) + granted("host"),
                deny=network.deny + tuple(Rule(text, REVOKED) for text in self._denied_hosts.values()),
                requests=kept("request", network.requests) + granted("request"),
            ),
            git=git._replace(
                remotes=kept("remote", git.remotes) + granted("remote"),
                push=kept("push", git.push) + granted("push"),
            ),
        )

    def _publish(self) -> None:
        self.current = self._effective()
        plan = self._launch.network
        if plan.git and self._has_remotes():
            # A rule for pushes confirms its remote, but not against a revocation.
            revocations = tuple(Rule(str(each), REVOKED) for each in self._revoked["remote"])
            revoked = dict(plan.git.access(RemoteSettings(revocations)).remotes)
            access = plan.git.access(self.current.git)
            remotes = tuple(
                (remote, rule)
                for remote, rule in access.remotes
                if rule in self.current.git.remotes or remote not in revoked
            )
            plan = plan._replace(access=access._replace(remotes=remotes))
        network = plan.with_registries(self.current.network)._replace(host_ports=self._host_ports)
        self._run.change_rules(
            RulesChanged(self.current.commands, network, plan.access, plan.brokered_remotes)
        )


def _parse(about: About, text: str, denying: bool = False) -> object:
    try:
        if about not in ("command", "host"):
            return KINDS[about].checked(text)
        return parse_command_rule(text) if about == "command" else parse_host_rule(text, denying)
    except ValueError as error:
        raise SandboxError(str(error)) from None


def _covers(deny: object, grant: object) -> bool:
    if isinstance(deny, CommandPattern) and isinstance(grant, CommandPattern):
        return deny.name == grant.name and covers(deny, grant)
    assert isinstance(deny, HostRule) and isinstance(grant, HostRule)
    same_host = deny.host == grant.host or (isinstance(grant.host, str) and deny.covers(grant.host))
    return same_host and deny.ports in (None, grant.ports)


def _reaches(policy: Policy, host: str) -> bool:
    try:
        return judge_host(policy.network, host).decision == "allow"
    except SandboxError:
        return False  # a wildcard or a range, which is revoked only as the rule that it is
