"""Runs inside the sandbox, as git's ssh and as its signer, and hands the work to the broker.

Nothing here is trusted. It is copied in as text, so it imports only Python's own modules.
The arguments are the port of git's door, and then git's.
"""

import os
import socket
import subprocess
import sys
import threading
from typing import BinaryIO, NoReturn
from urllib.parse import unquote, urlencode

_GO_DIRECT = 305
_SSH_FAILED = 255
_TAKE_A_VALUE = ("-o", "-p", "-S")


def main(port: int, arguments: list[str]) -> int:
    try:
        return _as_ssh(port, arguments) if sys.argv[0].endswith("ssh") else _as_signer(port, arguments)
    except (OSError, ValueError, IndexError) as error:
        return _fail(f"sandbox: {os.path.basename(sys.argv[0])} was cut short: {error}")


def _fail(message: str) -> int:
    print(message.strip(), file=sys.stderr, flush=True)
    return 1


def _post(port: int, target: str, body: bytes | None) -> tuple[socket.socket, BinaryIO, int, dict[str, str]]:
    """With no body, one in chunks may follow."""
    door = socket.create_connection(("127.0.0.1", port))
    door.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    framing = "Transfer-Encoding: chunked" if body is None else f"Content-Length: {len(body)}"
    door.sendall(f"POST {target} HTTP/1.1\r\nHost: door\r\n{framing}\r\n\r\n".encode() + (body or b""))
    reply = door.makefile("rb")
    return door, reply, int(reply.readline().split()[1]), _headers(reply)


def _headers(reply: BinaryIO) -> dict[str, str]:
    lines = iter(lambda: reply.readline().decode().strip(), "")
    return {name.lower(): value.strip() for name, _, value in (line.partition(":") for line in lines)}


def _as_signer(port: int, arguments: list[str]) -> int:
    is_ssh = arguments[:1] == ["-Y"]
    if not (arguments[1:2] == ["sign"] if is_ssh else "-bsau" in arguments):
        program = "ssh-keygen" if is_ssh else "gpg"  # checking a signature needs no secret
        os.execvp(program, [program, *arguments])
    with open(arguments[-1] if is_ssh else 0, "rb") as payload:
        _, reply, status, headers = _post(port, "/sign", payload.read())
    signature = reply.read(int(headers["content-length"]))
    if status != 200:
        message = signature.decode()
        # Before 2.41, git drops what gpg says.
        with open(2 if is_ssh else f"/proc/{os.getppid()}/fd/2", "a") as errors:
            errors.write(message)
        return 1
    with open(f"{arguments[-1]}.sig" if is_ssh else 1, "wb") as output:
        output.write(signature)
    sys.stderr.write("" if is_ssh else "\n[GNUPG:] SIG_CREATED \n")
    return 0


def _as_ssh(port: int, arguments: list[str]) -> int:
    options, words = dict[str, str](), list(arguments)
    while words and words[0].startswith("-"):
        option = words.pop(0)
        options[option] = words.pop(0) if option in _TAKE_A_VALUE else ""
    destination = words[0]
    asked = {"destination": destination, "port": options.get("-p", ""), "command": " ".join(words[1:])}
    asked["protocol"] = os.environ.get("GIT_PROTOCOL", "")
    asked["dials"], asked["dials_port"] = _dialled(destination, options.get("-p"))
    door, reply, status, headers = _post(port, f"/ssh?{urlencode(asked, errors='surrogateescape')}", None)
    if status != 200:
        said = reply.read(int(headers["content-length"])).decode()
        door.close()
        return _own_ssh(arguments, said) if status == _GO_DIRECT else _fail(said)
    threading.Thread(target=_send_input, args=[door], daemon=True).start()
    with open(1, "wb") as output:
        while size := int(reply.readline(), 16):
            output.write(reply.read(size))
            output.flush()
            reply.readline()
    failure = _headers(reply).get("failure")
    return _fail(f"sandbox: {unquote(failure)}") if failure else 0


def _send_input(door: socket.socket) -> None:
    try:
        while data := os.read(0, 1 << 18):
            door.sendall(b"%x\r\n%s\r\n" % (len(data), data))
        door.sendall(b"0\r\n\r\n")
    except OSError:
        return  # the reply says why


def _dialled(destination: str, port: str | None) -> tuple[str, str]:
    """Where the ssh inside would connect."""
    settings = {}
    if "SSH_AUTH_SOCK" in os.environ or os.path.exists(os.path.expanduser("~/.ssh/config")):
        lines = _output_of("ssh", "-G", *(["-p", port] if port else []), "--", destination)
        settings = dict(line.partition(" ")[::2] for line in lines)
    return settings.get("hostname", destination.rpartition("@")[2]), settings.get("port", port or "22")


def _output_of(*argv: str) -> list[str]:
    try:
        return subprocess.run(
            argv, stdin=subprocess.DEVNULL, capture_output=True, text=True
        ).stdout.splitlines()
    except OSError:
        return []


def _own_ssh(arguments: list[str], address: str) -> int:
    """For a host that the rules allow: what git would have run."""
    others = [
        each for each in _output_of("git", "config", "--get-all", "core.sshCommand") if each != sys.argv[0]
    ]
    program = ["sh", "-c", f'{others[-1]} "$@"', "sh"] if others else [os.environ.get("GIT_SSH", "ssh")]
    if (status := subprocess.call([*program, *arguments])) == _SSH_FAILED and address:
        _fail(f"sandbox: your own ssh and its keys stay outside; to use them: --remote {address}")
    return status


def _exit(status: int) -> NoReturn:
    sys.stderr.flush()
    os._exit(status)  # the other thread may still wait for input


if __name__ == "__main__":
    _exit(main(int(sys.argv[1]), sys.argv[2:]))
