"""The effective policy, frozen. Named tuples keep pydantic and dataclasses off the launch path."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

Decision = Literal["allow", "ask", "deny"]
Level = Literal["basic", "light", "full", "reads"]
NetworkMode = Literal["none", "allowlist", "open"]

ANSWERS_FILE = "answers.toml"  # holds a project's "always" answers, and is the source of their rules


class Rule(NamedTuple):
    text: str
    source: str  # the profile, file or flag that gave it


Rules = tuple[Rule, ...]


class Verdict(NamedTuple):
    decision: Decision
    rule: str
    source: str = ""


class Filesystem(NamedTuple):
    project: Literal["write", "read"] = "write"
    read: Rules = ()
    write: Rules = ()
    hide: Rules = ()
    protect: Rules = ()
    unprotect: Rules = ()
    hide_env_files: bool = True
    gpu: bool = False
    ssh_agent: bool = False


class Network(NamedTuple):
    mode: NetworkMode = "none"
    allow: Rules = ()
    deny: Rules = ()
    unlisted: Literal["ask", "deny"] = "deny"
    host_ports: tuple[int, ...] = ()
    publish: tuple[int, ...] = ()
    registries: Rules = ()
    switched_off: bool = False  # by an explicit `--net none`, which turns the broker off too


class Commands(NamedTuple):
    default: Decision = "allow"
    allow: Rules = ()
    shallow: Rules = ()  # allowed, but `default` still judges what they start
    ask: Rules = ()
    deny: Rules = ()


class Environment(NamedTuple):
    passed: Rules = ()
    set: Mapping[str, str] = {}


class Credential(NamedTuple):
    name: str
    upstream: str
    header: str
    base_url_variable: str | None = None


class Limits(NamedTuple):
    timeout: float | None = None  # seconds
    memory: int | None = None  # bytes
    processes: int | None = None


class SessionSettings(NamedTuple):
    observe: Level = "full"
    ask_timeout: float = 600
    stop_grace: float = 5
    end_with_last_client: bool = False
    detach_key: str = "ctrl-]"
    plugins: Rules = ()


class History(NamedTuple):
    originals_budget: int = 2 * 1024**3  # for one session
    max_age: float = 30 * 86400
    max_size: int = 10 * 1024**3


class Policy(NamedTuple):
    filesystem: Filesystem = Filesystem()
    network: Network = Network()
    commands: Commands = Commands()
    environment: Environment = Environment()
    credentials: tuple[Credential, ...] = ()
    limits: Limits = Limits()
    session: SessionSettings = SessionSettings()
    history: History = History()
    agent: Mapping[str, Any] = {}  # the validated [agent] table
    layers: tuple[str, ...] = ()  # the names of the layers, earliest first
    files: tuple[str, ...] = ()  # the files that a live reload watches, present or not
