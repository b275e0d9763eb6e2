"""With `ssh_agent`, ssh inside gets the user's aliases and known hosts, which go with their keys."""

import glob
import re
from collections.abc import Iterator

from sandbox.core.globs import absolute
from sandbox.core.linux.links import real_path_so_far
from sandbox.core.policy.reasons import OUTSIDE
from sandbox.core.walls.mounts import OURS, Mount, View
from sandbox.core.walls.user_files import read_user_file

_SYSTEM_CONFIG = "/etc/ssh/ssh_config"
_KNOWN_HOSTS = f"{OURS}/known_hosts"
_CARRIED = (b"hostname", b"port", b"user", b"hostkeyalias")  # none names a key or runs a command
_DEEPEST_INCLUDE = 4


def add_ssh_settings(view: View, home: str) -> None:
    """In the system's file, so that the private home's own still comes first."""

    def read(path: str) -> bytes:
        return b"" if view.is_plantable(real_path_so_far(path)) else read_user_file(view, path)

    def carried(path: str, block: bytes, depth: int) -> Iterator[bytes]:
        for word, value in re.findall(rb"(?m)^[ \t]*+(\w++)[ \t=]++([^\r\n]*)", read(path)):
            if (word := word.lower()) in (b"host", b"match"):
                block = b"Host %s\n" % value if word == b"host" else b""
            elif block and word in _CARRIED:
                yield block + b"%s %s\n" % (word, value)
            elif block and word == b"include" and depth < _DEEPEST_INCLUDE:
                for pattern in value.decode(errors="surrogateescape").split():
                    for included in sorted(glob.glob(absolute(pattern.strip('"'), f"{home}/.ssh", home))):
                        yield from carried(included, block, depth + 1)

    if view.shows(system := real_path_so_far(_SYSTEM_CONFIG)) and (usual := read(system)):
        known = f"Host *\nGlobalKnownHostsFile {_KNOWN_HOSTS} /etc/ssh/ssh_known_hosts\n".encode()
        aliases = b"".join(carried(f"{home}/.ssh/config", b"Host *\n", 0))
        view.add(Mount(system, "data", OUTSIDE, data=aliases + known + usual))
        view.add(Mount(_KNOWN_HOSTS, "data", OUTSIDE, data=read(f"{home}/.ssh/known_hosts")))
