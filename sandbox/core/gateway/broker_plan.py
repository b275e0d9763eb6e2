"""Adds git's door and the trust stores to a network's plan, for a session that needs them."""

import os
from collections.abc import Mapping
from contextlib import suppress
from itertools import count

from sandbox.core.errors import SandboxError
from sandbox.core.folders import Folders
from sandbox.core.gateway import git_plan
from sandbox.core.gateway.git_plan import GitPlan
from sandbox.core.gateway.plan import NetworkPlan
from sandbox.core.git import config
from sandbox.core.git.addresses import remote_urls, rewritten
from sandbox.core.git.errors import GitFormatError
from sandbox.core.git.repository import find_repository
from sandbox.core.git.signing import SigningSettings
from sandbox.core.git.user import read_rules, settings_for
from sandbox.core.ipc.messages import GitDoor
from sandbox.core.policy.model import Policy

_MOST_SUBMODULES = 200


def add_broker(
    plan: NetworkPlan,
    policy: Policy,
    environ: Mapping[str, str],
    folders: Folders,
    project: str | None,
    has_remotes: bool,
) -> NetworkPlan:
    allowed: list[str] = []
    if has_remotes or policy.git.sign:
        plan, allowed = _add_door(plan, policy, environ, folders, project, has_remotes)
    trusted = [url.origin for each in plan.brokered for url in each.hosts]
    has_tls_login = any(each.prefix.startswith("https") for each in plan.logins)
    is_for_everyone = bool(trusted or plan.sign_ins or has_tls_login)  # else only git meets the authority
    if plan.git:
        trusted += [origin for origin in plan.git.door.origins if origin.startswith("https")]
    bundle = ""
    if trusted or is_for_everyone:
        from sandbox.core.gateway.trust_stores import TrustStores

        stores = TrustStores(plan.environment, policy.environment.set, folders)
        bundle = stores.for_git()
        if is_for_everyone:
            stores.for_everyone(environ)
        plan = plan._replace(
            environment=plan.environment | stores.variables,
            inside=plan.inside._replace(trust_stores=[*stores.stores.values()]),
            trusts_at_once=is_for_everyone or _uses_lfs(plan, project),
        )
    if git := plan.git:
        settings = git_plan.settings_inside(git, allowed, list(dict.fromkeys(trusted)), bundle)
        files = {**plan.inside.files, **git_plan.files_inside(git, folders)}
        plan = plan._replace(inside=plan.inside._replace(files=files, git_config=settings))
    return plan


def _add_door(
    plan: NetworkPlan,
    policy: Policy,
    environ: Mapping[str, str],
    folders: Folders,
    project: str | None,
    has_remotes: bool,
) -> tuple[NetworkPlan, list[str]]:
    """Also returns the origins that git reaches without the door, because the host rules allow them."""
    try:
        repository = find_repository(project) if project else None
        files = repository.settings(folders.home).entries if repository else {}
        entries = [each for file in files.values() for each in file]
        urls = [url for each in remote_urls(entries).values() for url in each]
        user = settings_for(folders.home, environ, repository.git_dir if repository else "", urls)
    except OSError as error:
        raise SandboxError(f"cannot read git's settings: {error.filename}: {error.strerror}") from None
    named = git_plan.named_remotes(entries, user) if has_remotes else []
    taken = {*plan.ports_inside, *(each.port for each in plan.brokered)}
    port = next(port for port in count(git_plan.DOOR_PORT) if port not in taken)
    names = {each.address.key: each.name for each in reversed(named)}
    door = GitDoor(port, (), names, carries_ssh=has_remotes, signs=policy.git.sign)
    has_own_rules = any(each.settings.allow != ("* /**",) for each in plan.brokered)
    git = GitPlan(door, repository, user, named, folders.state, has_own_rules)
    warnings = _signing_warnings(SigningSettings.of(user), environ) if door.signs else []
    notes, allowed = list(warnings), list[str]()
    if has_remotes:
        notes += git_plan.check_names(git, policy.git)
        access = git.access(policy.git)
        submodules = [rewritten(url, user) for url in _submodule_urls(project)]
        origins, allowed = git_plan.web_origins(git, access, submodules, plan.network)
        git = git._replace(door=door._replace(origins=tuple(origins)))
        variables = git_plan.variables_inside(git, entries, policy.environment.set)
        plan = plan._replace(access=access, environment=plan.environment | variables)
    return plan._replace(git=git, notes=(*plan.notes, *notes), warnings=tuple(warnings)), allowed


def _signing_warnings(signing: SigningSettings, environ: Mapping[str, str]) -> list[str]:
    folders = [""] if "/" in signing.program else environ.get("PATH", "").split(":")
    is_there = any(
        os.access(os.path.expanduser(os.path.join(each, signing.program)), os.X_OK) for each in folders
    )
    if problem := signing.problem() or (not is_there and f"{signing.program} is not installed"):
        return [f"nothing can be signed, since {problem}; a commit that needs a signature will fail"]
    if "commit.gpgsign" not in signing.switches:
        return ["your global git config does not set commit.gpgSign, so a commit is signed only with -S"]
    return []


def _submodule_urls(project: str | None) -> list[str]:
    with suppress(GitFormatError):
        listed = remote_urls(config.parse(read_rules(f"{project}/.gitmodules"))) if project else {}
        return [url for urls in listed.values() for url in urls][:_MOST_SUBMODULES]
    return []


def _uses_lfs(plan: NetworkPlan, project: str | None) -> bool:
    """git reads its trust store after its proxy has answered, and git-lfs before."""
    repository = plan.git and plan.git.repository
    has_objects = repository and os.path.isdir(f"{repository.common_dir}/lfs/objects")
    return bool(has_objects or (project and b"filter=lfs" in read_rules(f"{project}/.gitattributes")))
