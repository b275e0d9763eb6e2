"""Which of an agent's sign-ins the broker keeps, and the move of saved ones into its vault and out again."""

from collections.abc import Mapping, Sequence
from typing import Any

from sandbox.agents import documents
from sandbox.agents.documents import SettingsDocument
from sandbox.core.folders import Folders, write_atomically
from sandbox.core.gateway.broker.vault import Vault, read_stand_in
from sandbox.core.gateway.urls import parse_url
from sandbox.core.ipc.messages import SignIns, TokenProvider
from sandbox.core.linux import locks


def _tables(agent: Mapping[str, Any]) -> dict[str, Any]:
    return {name: table["tokens"] for name, table in agent.get("providers", {}).items() if "tokens" in table}


def _vault_of(agent: Mapping[str, Any], folders: Folders) -> str:
    return f"{folders.made('sign-ins', agent['name'] + '.tokens')}/vault.json"


def brokers_sign_ins(agent: Mapping[str, Any]) -> bool:
    return bool(agent.get("sign_in", {}).get("broker", True))


def is_subcommand(command: Sequence[str], subcommands: Sequence[str]) -> bool:
    """Whether its arguments start with one of these, such as "auth login"."""
    return any(list(command[1 : 1 + len(words)]) == words for words in map(str.split, subcommands))


def sign_ins_of(agent: Mapping[str, Any], command: Sequence[str], folders: Folders) -> SignIns | None:
    """None also for a command that is there to print a token, where a stand-in would be of no use."""
    prints_token = is_subcommand(command, agent.get("sign_in", {}).get("prints_token", ()))
    tables = _tables(agent)
    if prints_token or not (tables and brokers_sign_ins(agent)):
        return None
    providers = []
    for name, table in tables.items():
        urls = tuple(table.get("urls", ()))
        everywhere = (*urls, *(f"https://{host}" for host in table.get("hosts", ())))
        origins = dict.fromkeys(parse_url(url).origin for url in everywhere)
        providers.append(TokenProvider(name, urls, tuple(origins)))
    return SignIns(_vault_of(agent, folders), tuple(providers))


def move_tokens(agent: Mapping[str, Any], folders: Folders, entries: SettingsDocument) -> None:
    """In place. Saved real tokens become stand-ins or, with the broker off, the reverse."""
    saved = [(name, places) for name, table in _tables(agent).items() for places in table.get("saved", ())]
    if not any(_misplaced(agent, entries, places) for _, places in saved):
        return
    path = _vault_of(agent, folders)
    with open(locks.hold(f"{path}.lock")):
        vault = Vault(path)
        for provider, places in saved:
            if not (tokens := _misplaced(agent, entries, places)):
                continue
            if brokers_sign_ins(agent):
                replaced = vault.reply_for(vault.keep(provider, tokens))
            else:
                held = {field: read_stand_in(token) for field, token in tokens.items()}
                replaced = {
                    field: real for field, each in held.items() if each and (real := vault.real(each))
                }
            for field, token in replaced.items():
                documents.put(entries, tuple(places[field].split(".")), token)
        write_atomically(path, vault.content(), durable=True)


def _misplaced(
    agent: Mapping[str, Any], entries: SettingsDocument, places: Mapping[str, str]
) -> dict[str, str]:
    """By field: the real tokens with the broker on, and the stand-ins with it off."""
    values = {field: documents.get(entries, tuple(place.split("."))) for field, place in places.items()}
    tokens = {field: value for field, value in values.items() if value and isinstance(value, str)}
    return {
        field: token
        for field, token in tokens.items()
        if bool(read_stand_in(token)) != brokers_sign_ins(agent)
    }
