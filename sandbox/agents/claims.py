"""Which private home a session gets.

Some agents learn the broker's address only from a settings file, and read it again while they run. So
sessions can share a home only if they want the same addresses in the same places.
"""

import contextlib
import os
from collections.abc import Iterator

from sandbox.core.linux import locks
from sandbox.core.linux.beneath import remove_tree


@contextlib.contextmanager
def claimed_home(usual: str, needs: str) -> Iterator[str]:
    """The usual home or, while sessions with other `needs` run there, one that is kept for these needs."""
    claims = f"{usual}.claims"
    os.makedirs(claims, 0o700, exist_ok=True)
    with contextlib.ExitStack() as claim:
        with open(locks.hold(f"{claims}.lock")):
            if all(name.startswith(needs) for name in _running(claims)):
                home, mine = usual, f"{claims}/{needs}-{os.urandom(8).hex()}"
                claim.callback(os.close, locks.hold(mine))
                claim.callback(remove_tree, mine)  # forks of the supervisor may hold the lock for longer
            else:
                home = f"{usual}@{needs}"
                os.makedirs(home, 0o700, exist_ok=True)
        yield home


def _running(claims: str) -> Iterator[str]:
    for name in os.listdir(claims):
        if locks.is_held(f"{claims}/{name}"):
            yield name
        else:
            remove_tree(f"{claims}/{name}")  # its supervisor was killed
