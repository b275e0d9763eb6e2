"""What the broker needs inside: settings that lead to it, its client, and the copies of trust stores."""

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sandbox.core.policy.reasons import OUTSIDE
from sandbox.core.walls.mounts import OURS, Mount, View
from sandbox.core.walls.user_files import read_real

TRUST_FOLDER = f"{OURS}/trust"
LARGEST_STORE = 8 << 20


class TrustStore(NamedTuple):
    name: str  # in the folder
    original: str  # a real path on the host, or empty
    covers: bool = False  # it is mounted over its original too
    is_javas: bool = False


class BrokerInside(NamedTuple):
    files: Mapping[str, bytes] = {}  # one that starts with #! is a program
    git_config: Sequence[tuple[str, str]] = ()
    trust_stores: Sequence[TrustStore] = ()


def add_for_broker(view: View, inside: BrokerInside, trust_folder: str) -> list[TrustStore]:
    """Returns the stores that are needed. Java's are found by PATH, so only those in view count."""
    for path, data in inside.files.items():
        if not view.shows(path) or (os.path.isfile(path) and not view.is_plantable(path)):
            view.add(Mount(path, "data", OUTSIDE, data=data, mode=0o755 if data.startswith(b"#!") else 0o644))
    stores = []
    for store in inside.trust_stores:
        is_in_view = view.shows(store.original) and not view.is_plantable(store.original)
        if store.covers and is_in_view:
            view.add(Mount(store.original, "read", OUTSIDE, f"{trust_folder}/{store.name}"))
        if is_in_view or not store.is_javas:
            stores.append(store)
    if stores:
        view.add(Mount(TRUST_FOLDER, "read", OUTSIDE, trust_folder))
    return stores


def make_trust_stores(stores: Sequence[TrustStore], trust_folder: str) -> None:
    """The session's authority is added once there is one."""
    for store in stores:
        os.makedirs(trust_folder, 0o700, exist_ok=True)
        with open(f"{trust_folder}/{store.name}", "wb") as copy:
            copy.write(read_real(store.original, LARGEST_STORE) if store.original else b"")
