"""The variables and settings that point an agent at its providers, or at the broker in their place."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from sandbox.agents.documents import SettingPath
from sandbox.agents.providers import ModelProvider, chosen_provider
from sandbox.agents.scrub import REMOVED
from sandbox.agents.user_settings import UserSettings
from sandbox.core.gateway.plan import NetworkPlan

_PLACEHOLDER = r"\{(url|variable|key|key_tail)\}"


class SettingEdits(NamedTuple):
    set: dict[SettingPath, Any]  # None removes the user's value
    default: dict[SettingPath, Any]  # only where there is no value yet


def edits_for(
    agent: Mapping[str, Any], providers: list[ModelProvider], settings: UserSettings, network: NetworkPlan
) -> SettingEdits:
    edits = SettingEdits(_fill(agent.get("set", {})), {})
    in_use = [provider for provider in providers if provider.in_use]
    nothing_chosen = chosen_provider(agent, settings) is None
    for provider in in_use:
        placeholders = _placeholders(provider, network)
        selected = provider.chosen or (nothing_chosen and provider is in_use[0])
        if provider.key or provider.url_place:
            edits.set.update(_replacing_users_values(provider, settings, placeholders))
            edits.set.update(_fill(provider.table.get("set", {}), provider.name, placeholders))
            if selected and (provider.key or not provider.signed_in):
                edits.set.update(_fill(provider.table.get("select", {}), provider.name, placeholders))
        if selected:
            edits.default.update(_fill(provider.table.get("default", {}), provider.name, placeholders))
    return edits


def _placeholders(provider: ModelProvider, network: NetworkPlan) -> dict[str, str]:
    placeholders = {"url": str(provider.url)}
    if key := provider.key:
        placeholders["variable"] = key.variable
        if key.value:
            # With no broker the agent still gets a key of sorts: a local model takes any.
            placeholders["url"] = network.base_urls.get(key.variable, placeholders["url"])
            placeholders["key"] = network.environment.get(key.variable, REMOVED)
            placeholders["key_tail"] = placeholders["key"][-20:]
    return placeholders


def _replacing_users_values(
    provider: ModelProvider, settings: UserSettings, placeholders: dict[str, str]
) -> dict[SettingPath, str | None]:
    def written(field: str) -> list[SettingPath]:
        return [place for place in provider.places(field) if place.file and settings.written(place)]

    changed: dict[SettingPath, str | None] = dict.fromkeys(written("base_url"), placeholders["url"])
    if (key := provider.key) and key.value:
        # Sessions share the files but not a stand-in, so the files only name its variable.
        changed[SettingPath(None, (key.variable,))] = placeholders["key"]
        reference = provider.table.get("key_reference", "").replace("{variable}", key.variable)
        changed |= dict.fromkeys(written("key"), reference or None)
        names = provider.places("key_name") if key.place.file else written("key_name")
        changed |= dict.fromkeys(names, key.variable)
    return changed


def _fill(
    values: Mapping[str, Any], name: str = "*", placeholders: Mapping[str, str] = {}
) -> dict[SettingPath, Any]:
    """Fills in {url} and its like. An entry that needs a missing one is left out."""

    def filled(value: Any) -> Any:
        if isinstance(value, list):
            return [filled(item) for item in value]
        return (
            re.sub(_PLACEHOLDER, lambda match: placeholders[match[1]], value)
            if isinstance(value, str)
            else value
        )

    result = {}
    for text, value in values.items():
        with suppress(KeyError):
            result[SettingPath.of(text, name)] = filled(value)
    return result


def variables_of(edits: Mapping[SettingPath, Any]) -> dict[str, str]:
    return {place.keys[0]: str(value) for place, value in edits.items() if place.file is None}
