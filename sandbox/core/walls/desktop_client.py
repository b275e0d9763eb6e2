"""Runs inside the sandbox as xdg-open, xclip and wl-paste, and hands the work to the supervisor.

Nothing here is trusted. It is copied in as text, so it imports only Python's own modules.
The first argument is the socket.
"""

import socket
import sys


def request_for(program: str, arguments: list[str]) -> str:
    if program.endswith("xdg-open"):
        return f"link {arguments[-1] if arguments else ''}"
    if {"TARGETS", "--list-types", "-l"} & set(arguments):
        return "types"
    return next((f"image {word.rpartition('=')[2]}" for word in arguments if "image/" in word), "text")


def main(door: str, arguments: list[str]) -> int:
    with socket.socket(socket.AF_UNIX) as line:
        try:
            line.connect(door)
            line.sendall(f"{request_for(sys.argv[0], arguments)}\n".encode(errors="replace"))
            reply = line.makefile("rb").read()
        except OSError:
            reply = b""
    if reply[:1] == b"0":
        sys.stdout.buffer.write(reply[1:])
        return 0
    print(f"sandbox: {reply[1:].decode(errors='replace') or 'the door gave no answer'}", file=sys.stderr)
    return 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], sys.argv[2:]))
