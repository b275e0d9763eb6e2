"""From what the caller asked for to a policy and a plan, before anything starts."""

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sandbox.core.errors import SandboxError
from sandbox.core.folders import Folders
from sandbox.core.gateway.plan import NetworkPlan
from sandbox.core.gateway.planning import plan_network
from sandbox.core.policy.layers import load_policy, require_enforceable
from sandbox.core.policy.model import Policy
from sandbox.core.policy.options import Options
from sandbox.core.policy.project import choose_project
from sandbox.core.walls.plan import MountPlan
from sandbox.core.walls.plan_inputs import PlanInputs
from sandbox.core.walls.planning import build_plan


class Prepared(NamedTuple):
    options: Options
    command: list[str]  # as the caller gave it
    cwd: str
    environ: Mapping[str, str]
    folders: Folders
    project: str
    policy: Policy
    network: NetworkPlan
    launched: list[str]  # with what an agent's profile adds
    variables: dict[str, str]  # what the network and that profile set inside
    notes: list[str]


def prepare(command: Sequence[str], options: Options, cwd: str, environ: Mapping[str, str]) -> Prepared:
    if not command:
        raise SandboxError("no command given; try: sandbox run claude")
    if any("\0" in word for word in (*command, *options.env)):
        raise SandboxError("an argument cannot hold a NUL byte")
    return survey(command, options, cwd, environ)


def survey(command: Sequence[str], options: Options, cwd: str, environ: Mapping[str, str]) -> Prepared:
    """Like `prepare`, but the command may be empty."""
    cwd, folders = os.path.realpath(cwd), Folders.of(environ)
    project = choose_project(options.project, cwd, folders)
    policy = _policy(command, options, cwd, environ, folders, project)
    launched, variables, notes = list(command), dict[str, str](), list[str]()
    if policy.agent:
        from sandbox.agents.adapt import adapt_launch, broker_environ
        from sandbox.agents.subscriptions import sign_ins_of

        sign_ins = sign_ins_of(policy.agent, command, folders)
        network = plan_network(policy, broker_environ(policy, environ, folders), folders, project, sign_ins)
        if command:
            launched, variables, notes = adapt_launch(policy, command, options, environ, folders, network)
    elif options.conversations:
        raise SandboxError("--conversations needs an agent's profile; `sandbox profiles` lists them")
    elif options.auto:
        raise SandboxError("--auto needs an agent's profile, to know its flag; `sandbox profiles` lists them")
    else:
        network = plan_network(policy, environ, folders, project)
    variables, notes = network.environment | variables, [*network.notes, *notes]
    notes += policy.floor.notes if policy.floor else ()
    notes += _unset_variables(options.env, environ) if options.env else ()
    return Prepared(
        options, list(command), cwd, environ, folders, project, policy, network, launched, variables, notes
    )


def _unset_variables(passed: Sequence[str], environ: Mapping[str, str]) -> list[str]:
    import fnmatch

    unset = (name for name in passed if "=" not in name and not fnmatch.filter(environ, name))
    return [f"--env {name} passes nothing: it is not set here" for name in unset]


def current_policy(prepared: Prepared) -> Policy:
    """Reads the profiles again."""
    options, command, cwd, environ, folders, project, *_ = prepared
    return _policy(command, options, cwd, environ, folders, project)


def _policy(
    command: Sequence[str],
    options: Options,
    cwd: str,
    environ: Mapping[str, str],
    folders: Folders,
    project: str,
) -> Policy:
    policy = load_policy(options, command, project, cwd, folders)
    if policy.agent:
        from sandbox.agents.adapt import adapt_policy

        policy = adapt_policy(policy, command, project, environ, folders)
    require_enforceable(policy)  # the launch checks too, but `explain` and a reload must say so
    return policy


def require_plugins(policy: Policy) -> None:
    from sandbox.session.plugin_host import check_plugin

    for rule in policy.session.plugins:
        try:
            check_plugin(rule.text)
        except SandboxError as error:
            if rule.is_floor:
                raise SandboxError(f"{rule.source}: {error}") from None
            raise


def private_home(prepared: Prepared) -> str:
    """One for each agent, so that a sign-in never meets another program."""
    agent = prepared.policy.agent.get("name")
    return f"{prepared.folders.of_project(prepared.project)}/home{f'-{agent}' if agent else ''}"


def make_plan(
    prepared: Prepared,
    home: str,
    overlay: tuple[str, str] | None,
    terminal: bool,
    session: str = "",
    searched_grants: Sequence[str] = (),
) -> MountPlan:
    inputs = PlanInputs(
        policy=prepared.policy,
        command=prepared.launched,
        project=prepared.project,
        cwd=prepared.cwd,
        environ=prepared.environ,
        folders=prepared.folders,
        private_home=home,
        overlay=overlay,
        terminal=terminal,
        also_read=prepared.network.read,
        also_set=prepared.variables,
        copies=session and f"{session}/copies",
        for_broker=prepared.network.inside,
        searched_grants=searched_grants,
        desktop_folder=f"{session}/fresh/desktop",
        trust_folder=f"{session}/fresh/trust",
    )
    if prepared.policy.agent:
        from sandbox.agents.needs import with_needs

        inputs = with_needs(inputs)
    return build_plan(inputs)
