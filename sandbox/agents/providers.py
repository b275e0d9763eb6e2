"""Which model providers the user has, going by their variables, settings and sign-in."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from sandbox.agents.documents import SettingPath
from sandbox.agents.user_settings import UserSettings
from sandbox.core.errors import SandboxError
from sandbox.core.gateway.urls import Url, parse_url
from sandbox.core.policy.model import ClientHabits, Policy


class ApiKey(NamedTuple):
    variable: str  # holds it, or its stand-in, inside
    value: str | None  # None where the user passes it in, so that the broker has no part
    place: SettingPath
    header: str
    habits: ClientHabits

    def __repr__(self) -> str:
        return f"ApiKey({self.variable})"


class ModelProvider(NamedTuple):
    name: str
    table: Mapping[str, Any]  # the profile's, over its `every_provider`
    url: Url
    url_place: SettingPath | None  # where the user set the URL
    key: ApiKey | None
    signed_in: bool
    chosen: bool

    @property
    def in_use(self) -> bool:
        return self.chosen or self.is_ready

    @property
    def is_ready(self) -> bool:
        """It needs no sign-in, or has had one."""
        return bool(self.key or self.url_place or self.signed_in or (self.chosen and self.url.is_loopback))

    @property
    def is_brokered(self) -> bool:
        """The broker sends no key over plain HTTP, except on loopback."""
        return bool(self.key and self.key.value) and (self.url.scheme == "https" or self.url.is_loopback)

    def places(self, field: str) -> list[SettingPath]:
        return _places(self.table, field, self.name)


def find_providers(policy: Policy, settings: UserSettings, signed_in: Collection[str]) -> list[ModelProvider]:
    """Every provider that the profile or the user's settings name, in use or not."""
    chosen = chosen_provider(policy.agent, settings)
    found = []
    for name, table in _tables(policy.agent, settings):
        url_place, text = _first(settings, _places(table, "base_url", name))
        if text or "url" in table:
            key = _key(name, table, policy, settings)
            declared = next((each for each in policy.credentials if key and each.name == key.variable), None)
            url = _url(name, declared.upstream, None, "") if declared else None
            url = url or _url(name, text or table["url"], url_place, table.get("url", ""))
            no_broker = policy.network.switched_off or (url.is_loopback and is_set(policy, url_place))
            if key and not declared and no_broker and is_set(policy, key.place):
                key = key._replace(value=None)  # its server may be inside, out of the broker's reach
            if str(url) == table.get("url") and not url.is_loopback:
                url_place = None  # some agents write the usual address into their settings
            has_account = any(entry in signed_in for entry in (name, *table.get("signed_in_as", ())))
            found.append(ModelProvider(name, table, url, url_place, key, has_account, name == chosen))
    return found


def is_set(policy: Policy, place: SettingPath | None) -> bool:
    """Whether it is a variable that --env or a profile gives a value."""
    return place is not None and place.file is None and place.keys[0] in policy.environment.set


def needs_sign_in(providers: list[ModelProvider]) -> bool:
    wanted = [provider for provider in providers if provider.chosen] or providers
    return not any(provider.is_ready for provider in wanted)


def chosen_provider(agent: Mapping[str, Any], settings: UserSettings) -> str | None:
    """The setting may name a model too, as PROVIDER/MODEL."""
    _, text = _first(settings, _places(agent, "chosen_provider", "*"))
    return text and text.partition("/")[0]


def _tables(agent: Mapping[str, Any], settings: UserSettings) -> Iterator[tuple[str, dict[str, Any]]]:
    every, known = agent.get("every_provider", {}), agent.get("providers", {})
    users_own = [name for pattern in every.get("base_url", ()) for name in settings.names_at(pattern)]
    for name in dict.fromkeys([*known, *users_own]):
        table = dict(every)
        for field, value in known.get(name, {}).items():
            if field in table and not isinstance(value, str):
                value = table[field] + value if isinstance(value, list) else table[field] | value
            table[field] = value
        yield name, table


def _places(table: Mapping[str, Any], field: str, name: str) -> list[SettingPath]:
    return [SettingPath.of(text, name) for text in table.get(field, ())]


def _first(settings: UserSettings, places: list[SettingPath]) -> tuple[SettingPath, str] | tuple[None, None]:
    for place in places:
        if value := settings.value(place):
            return place, value
    return None, None


def _key(name: str, table: Mapping[str, Any], policy: Policy, settings: UserSettings) -> ApiKey | None:
    places = _places(table, "key", name)
    variables = [place.keys[0] for place in places if place.file is None]
    _, named = _first(settings, _places(table, "key_name", name))
    place, value = _first(settings, [SettingPath(None, (named,)), *places] if named else places)
    if place is None:
        return None
    variable = place.keys[-1]
    # A key that is passed in stays real. One that is set is brokered only under the provider's own name.
    passed_in = {rule.text for rule in policy.environment.passed} - policy.environment.set.keys()
    passed_in |= policy.environment.set.keys() - set(variables)
    declared = {credential.name for credential in policy.credentials}
    if place.file is None and variable in passed_in - declared:
        value = None
    elif variable not in variables:
        # Two providers may share one of the user's variables, yet each needs a broker of its own.
        variable = variables[0] if variables else f"SANDBOX_{re.sub('[^A-Z0-9]', '_', name.upper())}_KEY"
    prefix = next((each for each in table.get("prefixes", ()) if (value or "").startswith(each)), "")
    _, api = _first(settings, _places(table, "api", name))
    header = table["prefixes"][prefix] if prefix else _header(table, f"{variable} {api}")
    habits = ClientHabits(
        prefix, tuple(table.get("other_headers", ())), tuple(table.get("paths", {}).items())
    )
    return ApiKey(variable, value, place, header, habits)


def _header(table: Mapping[str, Any], variable_and_api: str) -> str:
    """`headers` picks one by a word in the key's variable or in the name of the API."""
    picked = (header for word, header in table.get("headers", {}).items() if word in variable_and_api)
    return str(next(picked, table.get("header", "authorization")))


def _url(name: str, text: str, place: SettingPath | None, usual: str) -> Url:
    bare = "://" not in text
    text = re.sub(r"^(https?://)0\.0\.0\.0\b", r"\g<1>127.0.0.1", f"http://{text}" if bare else text)
    where = "#".join(filter(None, (place.file, ".".join(place.keys)))) if place else f"the URL of {name}"
    try:
        url = parse_url(text)
        default = parse_url(usual) if usual else url
    except ValueError as error:
        raise SandboxError(f"{where} {error}") from None
    if url.login or "?" in text:
        raise SandboxError(f"{where} holds a login or a query, which the broker cannot send; take it out")
    path = url.path.rstrip("/")
    if usual and place and place.file is None:
        # One variable serves several agents, and they disagree on whether /v1 belongs to it.
        path = (path or "/v1") if default.path.endswith("/v1") else path.removesuffix("/v1")
    port = default.port if bare and default.scheme == "http" and not re.search(r":\d", text) else url.port
    return url._replace(path=path, port=port)
