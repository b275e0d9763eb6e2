"""All that can be set, each thing declared once: the effective policy, and the options of `run`.

A field of a section with a `ProfileKey` is a key of profiles, and a line of `explain`. A field of `Options`
is a flag, with its help and completion, and an argument of the API. To add an option, say `--max-files`:

    files: Annotated[int | None, ProfileKey("count")] = None                              # in its section
    max_files: Annotated[int | None, Flag("Limits", "Help.", "N", "limits.files")] = None  # last in Options

Then use `policy.limits.files`, and list the key in docs/profiles.md. Either line may stand alone.

Named tuples keep pydantic and dataclasses off the launch path.
"""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple

from sandbox.core.policy.reasons import FLOOR_FILE, Reason

Decision = Literal["allow", "ask", "deny"]
Level = Literal["basic", "light", "full", "reads"]
PAUSING_FILE_CALLS = ("full", "reads")  # the levels that guard files, save them and know who changed them
NetworkMode = Literal["none", "allowlist", "open"]

# Where a rule comes from, weakest first: the shipped lists of commands and paths, a profile, a flag,
# and a person's answer or grant.
RuleOrigin = Literal["shipped", "profile", "flag", "answer"]

ANSWERS_FILE = "answers.toml"  # holds a project's "always" answers, and is the source of their rules


class Rule(NamedTuple):
    text: str
    source: str  # the profile, file or flag that gave it
    origin: RuleOrigin = "profile"

    @property
    def is_floor(self) -> bool:
        return self.source == FLOOR_FILE


Rules = tuple[Rule, ...]


class Verdict(NamedTuple):
    decision: Decision
    reason: Reason


class ProfileKey(NamedTuple):
    kind: str = ""  # in `settings.KINDS`: how a value is checked and shown. A Literal or a bool needs none
    spelled: str = ""  # if not as the field is


class Flag(NamedTuple):
    panel: str  # of the help
    help: str  # may hold {default} and {example}
    metavar: str = ""  # none for a switch or a choice
    sets: str = ""  # a profile's `section.key`, whose check and default are the flag's too
    kind: str = ""  # for a flag that sets no key
    short: str = ""


class FilesystemSettings(NamedTuple):
    project: Annotated[Literal["write", "read"], ProfileKey()] = "write"
    read: Annotated[Rules, ProfileKey("grant")] = ()
    write: Annotated[Rules, ProfileKey("grant")] = ()
    hide: Annotated[Rules, ProfileKey("glob")] = ()
    protect: Annotated[Rules, ProfileKey("glob")] = ()
    unprotect: Annotated[Rules, ProfileKey("glob")] = ()
    hide_env_files: Annotated[bool, ProfileKey()] = True
    gpu: Annotated[bool, ProfileKey()] = False
    ssh_agent: Annotated[bool, ProfileKey()] = False
    private: Annotated[Rules, ProfileKey("project folder")] = ()
    caches: Annotated[Rules, ProfileKey("cache")] = ()
    hide_everywhere: Annotated[Rules, ProfileKey("glob")] = ()  # from the project and each granted folder


class NetworkSettings(NamedTuple):
    mode: Annotated[NetworkMode, ProfileKey()] = "none"
    allow: Annotated[Rules, ProfileKey("host")] = ()
    deny: Annotated[Rules, ProfileKey("denied host")] = ()
    unlisted: Annotated[Literal["ask", "deny"], ProfileKey()] = "deny"
    host_ports: Annotated[tuple[int, ...], ProfileKey("port")] = ()
    publish: Annotated[tuple[int | str, ...], ProfileKey("published port")] = ()
    registries: Annotated[Rules, ProfileKey("registry")] = ()
    switched_off: bool = False  # by an explicit `--net none`, which turns the broker off too
    requests: Annotated[Rules, ProfileKey("request")] = ()  # beside each credential's own `allow`


class DesktopSettings(NamedTuple):
    notify: Annotated[bool, ProfileKey()] = True
    links: Annotated[bool, ProfileKey()] = False
    paste: Annotated[bool, ProfileKey()] = False


class RemoteSettings(NamedTuple):
    remotes: Annotated[Rules, ProfileKey("remote")] = ()
    push: Annotated[Rules, ProfileKey("push")] = ()
    sign: Annotated[bool, ProfileKey()] = False


class RemoteAccess(NamedTuple):
    """`RemoteSettings`, with addresses in place of names."""

    remotes: tuple[tuple[str, Rule], ...] = ()
    pushes: tuple[tuple[str, str, Rule], ...] = ()  # an address and a branch
    own: tuple[str, ...] = ()  # what `{repository}` stands for


class CommandSettings(NamedTuple):
    default: Annotated[Decision, ProfileKey()] = "allow"
    allow: Annotated[Rules, ProfileKey("command")] = ()
    shallow: Annotated[Rules, ProfileKey("command")] = ()  # allowed, but `default` judges what they start
    ask: Annotated[Rules, ProfileKey("command")] = ()
    deny: Annotated[Rules, ProfileKey("command")] = ()


class EnvironmentSettings(NamedTuple):
    passed: Annotated[Rules, ProfileKey("variables", spelled="pass")] = ()
    set: Annotated[Mapping[str, str], ProfileKey("text")] = {}  # by variable


class ClientHabits(NamedTuple):
    """What an agent's profile knows of how that agent sends a key."""

    prefix: str = ""  # by which it tells the kind of key, so the stand-in has it too
    other_headers: Sequence[str] = ()  # that it uses for some models
    paths: Sequence[tuple[str, str]] = ()  # the start of a path that it asks for, and the one that is meant
    keeps_address: bool = False  # it behaves differently with a base URL, so TLS ends at the broker instead


class CredentialSettings(NamedTuple):
    name: str
    upstream: Annotated[str, ProfileKey("upstream")] = ""
    header: Annotated[str, ProfileKey("header")] = "authorization"
    base_url_variable: Annotated[str | None, ProfileKey("variable")] = None
    habits: ClientHabits = ClientHabits()
    hosts: Annotated[tuple[str, ...], ProfileKey("one host")] = ()
    from_command: Annotated[tuple[str, ...], ProfileKey()] = ()
    allow: Annotated[tuple[str, ...], ProfileKey("credential's request")] = ("* /**",)
    secret_fields: Annotated[tuple[str, ...], ProfileKey()] = ()  # of JSON replies, which are blanked


class LimitSettings(NamedTuple):
    timeout: Annotated[float | None, ProfileKey("duration")] = None  # seconds
    memory: Annotated[int | None, ProfileKey("memory")] = None  # bytes
    processes: Annotated[int | None, ProfileKey("count")] = None


class SessionSettings(NamedTuple):
    observe: Annotated[Level, ProfileKey()] = "full"
    ask_timeout: Annotated[float, ProfileKey("duration")] = 600
    stop_grace: Annotated[float, ProfileKey("duration")] = 5
    end_with_last_client: Annotated[bool, ProfileKey()] = False
    detach_key: Annotated[str, ProfileKey("control key")] = "ctrl-]"
    rewind_key: Annotated[str, ProfileKey("control key or none")] = "ctrl-^"
    plugins: Annotated[Rules, ProfileKey()] = ()
    refuse: Annotated[Rules, ProfileKey("refusal")] = ()  # requests that get a no, and are not shown
    helper_timeout: Annotated[float, ProfileKey("duration")] = 30  # for a host program that gives a secret


class HistorySettings(NamedTuple):
    originals_budget: Annotated[int, ProfileKey("size")] = 2 * 1024**3  # for one session
    max_age: Annotated[float, ProfileKey("duration")] = 30 * 86400
    max_size: Annotated[int, ProfileKey("size")] = 10 * 1024**3
    min_age: Annotated[float, ProfileKey("duration")] = 7 * 86400  # before `max_size` may take an only copy


class Floor(NamedTuple):
    """The team's policy, with all that it extends."""

    table: dict[str, Any]
    files: tuple[str, ...]
    notes: tuple[str, ...] = ()  # on the later layers' values that it has overruled

    def value(self, section: str, key: str) -> Any:
        return self.table.get(section, {}).get(key)


class Policy(NamedTuple):
    filesystem: FilesystemSettings = FilesystemSettings()
    network: NetworkSettings = NetworkSettings()
    commands: CommandSettings = CommandSettings()
    environment: EnvironmentSettings = EnvironmentSettings()
    credentials: tuple[CredentialSettings, ...] = ()
    limits: LimitSettings = LimitSettings()
    session: SessionSettings = SessionSettings()
    history: HistorySettings = HistorySettings()
    agent: Mapping[str, Any] = {}  # the validated [agent] table
    layers: tuple[str, ...] = ()  # the names of the layers, earliest first
    files: tuple[str, ...] = ()  # the files that a live reload watches, present or not
    git: RemoteSettings = RemoteSettings()
    desktop: DesktopSettings = DesktopSettings()
    floor: Floor | None = None


class Options(NamedTuple):
    """One field for each option of `sandbox run`. They are the last layer of the policy."""

    profile: Annotated[
        Sequence[str], Flag("Policy", "A profile to layer over `default`.", "NAME|FILE", short="-p")
    ] = ()
    project: Annotated[
        str | None, Flag("Files", "Default: the enclosing git work tree, else this folder.", "DIR")
    ] = None
    read: Annotated[
        Sequence[str], Flag("Files", "Show a host path, read-only.", "PATH", "filesystem.read")
    ] = ()
    write: Annotated[
        Sequence[str], Flag("Files", "Show a host path, writable.", "PATH", "filesystem.write")
    ] = ()
    hide: Annotated[Sequence[str], Flag("Files", "Hide a path or glob.", "PATH", "filesystem.hide")] = ()
    env: Annotated[
        Sequence[str], Flag("Policy", "Pass or set a variable.", "NAME[=VALUE]", kind="assignment")
    ] = ()
    net: Annotated[
        NetworkMode | None,
        Flag("Network", "Default: {default}, unless a host is allowed.", sets="network.mode"),
    ] = None
    allow_host: Annotated[
        Sequence[str],
        Flag("Network", "A name, *.name, address or range.", "HOST[:PORT]", "network.allow"),
    ] = ()
    host_port: Annotated[
        Sequence[int],
        Flag("Network", "Reach one port of the host's loopback.", "PORT", "network.host_ports"),
    ] = ()
    publish: Annotated[
        Sequence[int | str],
        Flag(
            "Network",
            "Offer a port on the host's loopback; 0 picks a free one.",
            "[HOST:]PORT",
            "network.publish",
        ),
    ] = ()
    allow: Annotated[
        Sequence[str],
        Flag("Commands", "Run without asking, such as 'git push'.", "RULE", "commands.allow"),
    ] = ()
    ask: Annotated[Sequence[str], Flag("Commands", "Ask first.", "RULE", "commands.ask")] = ()
    deny: Annotated[Sequence[str], Flag("Commands", "Refuse.", "RULE", "commands.deny")] = ()
    observe: Annotated[
        Level | None, Flag("Policy", "How much is recorded. Default: {default}.", sets="session.observe")
    ] = None
    stage: Annotated[bool, Flag("Files", "Hold the project's changes until `sandbox apply`.")] = False
    in_stage: Annotated[
        str | None,
        Flag("Files", "Go on in the stage of an earlier session.", "SESSION"),
    ] = None
    auto: Annotated[bool, Flag("Policy", "Add the agent's own flag for working without its prompts.")] = False
    fresh_home: Annotated[bool, Flag("Files", "Use a throw-away home.")] = False
    timeout: Annotated[
        str | None, Flag("Limits", "Such as {example} or 2h.", "DURATION", "limits.timeout")
    ] = None
    memory: Annotated[
        str | None, Flag("Limits", "For the whole tree, such as {example}.", "SIZE", "limits.memory")
    ] = None
    max_processes: Annotated[
        int | None, Flag("Limits", "For the whole tree, such as 512.", "N", "limits.processes")
    ] = None
    detach: Annotated[
        bool, Flag("Session", "Run in the background, and print the session's id.", short="-d")
    ] = False
    name: Annotated[str | None, Flag("Session", "A name to use in place of the id.", "NAME")] = None
    quiet: Annotated[bool, Flag("Session", "Print no closing summary.", short="-q")] = False
    private: Annotated[
        Sequence[str],
        Flag("Files", "A folder of the sandbox's own, kept for the project.", "PATH", "filesystem.private"),
    ] = ()
    cache: Annotated[
        Sequence[str],
        Flag("Files", "A private download cache that starts from the host's.", "NAME", "filesystem.caches"),
    ] = ()
    conversations: Annotated[
        bool, Flag("Files", "Copy in the agent's conversations about this project from outside.")
    ] = False
    remote: Annotated[
        Sequence[str], Flag("Git", "Fetch from it with your own login.", "NAME|ADDRESS", "git.remotes")
    ] = ()
    push: Annotated[
        Sequence[str],
        Flag("Git", "Create or advance these branches there, such as 'agent/*'.", "PATTERN", "git.push"),
    ] = ()
    sign: Annotated[
        bool, Flag("Git", "Sign as your git config says. The key stays outside.", sets="git.sign")
    ] = False
    allow_request: Annotated[
        Sequence[str],
        Flag(
            "Network",
            "Send it with a brokered credential, without asking.",
            "'METHOD URL'",
            "network.requests",
        ),
    ] = ()
    acp: Annotated[bool, Flag("Session", "Serve an editor that speaks the Agent Client Protocol.")] = False
