"""Running Python inside a sandbox, and small servers for it to talk to."""

import textwrap

import psutil

from tests.support.host import write

PRELUDE = '''
import errno, socket, sys

def attempt(host, port, send=b"ping"):
    """What comes back, or the name of the error."""
    try:
        with socket.create_connection((host, port), 60) as connection:
            connection.sendall(send)
            return connection.recv(4096).decode() or "closed"
    except socket.gaierror:
        return "unknown"
    except (ConnectionResetError, BrokenPipeError):
        return "reset"
    except OSError as error:
        return errno.errorcode[error.errno]
'''


def program(host, code):
    return ["python3", "-u", write(host.project / "program.py", PRELUDE + textwrap.dedent(code))]


def python(host, code, *flags, **options):
    """The words that the code prints inside a sandbox."""
    return host.sandbox("run", *flags, *program(host, code), check=True, **options).stdout.split()


def python_outside(host, code):
    return host.outside(*program(host, code), check=True).stdout.split()


def profile(host, text):
    return "-p", write(host.root / "profile.toml", textwrap.dedent(text))


def echo(connection):
    while data := connection.recv(1 << 16):
        connection.sendall(data)


def fields(events, *names):
    return [tuple(event.get(name) for name in names) for event in events]


def gateway_processes(session):
    """The gateway that a running `sandbox run` started, and then its helper."""
    descendants = psutil.Process(session.pid).children(recursive=True)
    gateway = next(process for process in descendants if process.name() == "sandbox-gateway")
    return [gateway, *gateway.children()]


def at(level, *flags):
    return ("--observe", level, "-p", "unguarded", *flags)
