"""The variables and settings that point an agent at its providers, or at the broker in their place."""

import re
from collections.abc import Mapping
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
        words = _words(provider, network)
        selected = provider.chosen or (nothing_chosen and provider is in_use[0])
        if provider.key or provider.url_place:
            edits.set.update(_in_place_of_the_users(provider, settings, words))
            edits.set.update(_fill(provider.table.get("set", {}), provider.name, words))
            if selected and (provider.key or not provider.signed_in):
                edits.set.update(_fill(provider.table.get("select", {}), provider.name, words))
        if selected:
            edits.default.update(_fill(provider.table.get("default", {}), provider.name, words))
    return edits


def _words(provider: ModelProvider, network: NetworkPlan) -> dict[str, str]:
    words = {"url": str(provider.url)}
    if key := provider.key:
        words["variable"] = key.variable
        if key.value:
            # With no broker the agent still gets a key of sorts: a local model takes any.
            words["url"] = network.base_urls.get(key.variable, words["url"])
            words["key"] = network.environment.get(key.variable, REMOVED)
            words["key_tail"] = words["key"][-20:]
    return words


def _in_place_of_the_users(
    provider: ModelProvider, settings: UserSettings, words: dict[str, str]
) -> dict[SettingPath, str | None]:
    def written(field: str) -> list[SettingPath]:
        return [place for place in provider.places(field) if place.file and settings.written(place)]

    changed: dict[SettingPath, str | None] = dict.fromkeys(written("base_url"), words["url"])
    if (key := provider.key) and key.value:
        # Sessions share the files but not a stand-in, so the files only name its variable.
        changed[SettingPath(None, (key.variable,))] = words["key"]
        reference = provider.table.get("key_reference", "").replace("{variable}", key.variable)
        changed |= dict.fromkeys(written("key"), reference or None)
        names = provider.places("key_name") if key.place.file else written("key_name")
        changed |= dict.fromkeys(names, key.variable)
    return changed


def _fill(
    values: Mapping[str, Any], name: str = "*", words: Mapping[str, str] = {}
) -> dict[SettingPath, Any]:
    """Fills in {url} and its like. An entry that needs a word which is missing is left out."""

    def filled(value: Any) -> Any:
        if isinstance(value, list):
            return [filled(item) for item in value]
        return re.sub(_PLACEHOLDER, lambda match: words[match[1]], value) if isinstance(value, str) else value

    result = {}
    for text, value in values.items():
        try:
            result[SettingPath.of(text, name)] = filled(value)
        except KeyError:
            continue
    return result


def variables_of(edits: Mapping[SettingPath, Any]) -> dict[str, str]:
    return {place.keys[0]: str(value) for place, value in edits.items() if place.file is None}
