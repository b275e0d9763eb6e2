"""The user's ~/.netrc, which git, pip and uv all read."""

import netrc

from sandbox.core.errors import SandboxError


def netrc_login(path: str, host: str) -> str | None:
    """USER:PASSWORD. Its `default` entry would go to any host at all, so it does not count."""
    try:
        entries = {name.lower(): entry for name, entry in netrc.netrc(path).hosts.items()}
    except FileNotFoundError:
        return None
    except (OSError, ValueError, netrc.NetrcParseError):  # whose message may quote a password
        raise SandboxError(f"{path} cannot be read as a netrc file") from None
    return f"{entry[0]}:{entry[2]}" if host != "default" and (entry := entries.get(host)) else None
