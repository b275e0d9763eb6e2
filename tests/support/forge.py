"""Git servers that want a login, and a user who has one. Every secret here is made up."""

import base64
import contextlib
import email
import json
import os
import pwd
import subprocess

import trustme

from tests.support.forge_tools import PREFIX
from tests.support.host import eventually, write

PASSWORD = "made-up-password-5e1f07c9"
BASIC = f"Basic {base64.b64encode(f'me:{PASSWORD}'.encode()).decode()}"
HTTPS, SSH = "https://git.test/team/{}.git", "forge:team/{}.git"
# All that a sandbox can read, but for the system's programs.
EVERYWHERE_INSIDE = "$HOME /tmp /var/tmp /run /etc /proc/[0-9]*/environ /proc/[0-9]*/cmdline"


def spellings_of(secret):
    return [
        secret,
        secret.encode().hex(),
        *(base64.b64encode(f"{start}{secret}".encode()).decode()[8:-4] for start in ("", "m", "me", "me:")),
    ]


def search_script(host, *secrets, places=EVERYWHERE_INSIDE):
    """Lists the files that hold one. It is given them reversed, so that it is no copy itself."""
    wanted = [each[::-1] for secret in secrets for each in spellings_of(secret)]
    write(host.project / "wanted", "".join(f"{each}\n" for each in wanted))
    return f"rev {host.project}/wanted | grep -rlaFs -D skip -f - {places}; echo searched"


def stored(host, *secrets):
    """The files of our sessions that hold one."""
    wanted = [each.encode() for secret in secrets for each in spellings_of(secret)]
    files = (path for path in (host.state / "sessions").rglob("*") if path.is_file())
    return [path for path in files if any(each in path.read_bytes() for each in wanted)]


def keygen(host, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    host.outside("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path, check=True)
    return path


def private_part(key):
    return key.read_text().splitlines()[3]


def sign_with_ssh(host):
    """Returns the key."""
    key = keygen(host, host.home / ".ssh/signing")
    signers = write(host.home / ".ssh/signers", f"test@example.com {key.with_suffix('.pub').read_text()}")
    settings = {"gpg.format": "ssh", "user.signingKey": key, "gpg.ssh.allowedSignersFile": signers}
    for name, value in (settings | {"commit.gpgSign": "true"}).items():
        host.git("config", "--global", name, value)
    return key


def use_helper(host, script=f"echo username=me; echo password={PASSWORD}"):
    """Returns the file in which it notes each call."""
    calls = host.home / "helper-calls"
    helper = write(host.home / "private/helper", f'#!/bin/sh\necho "$1 $PWD" >> {calls}\n{script}\n', 0o755)
    host.git("config", "--global", "credential.helper", helper)
    return calls


def use_ssh(host, name, port, host_key):
    """ssh finds the home in /etc/passwd, so the user's git config leads it to the scratch one."""
    folder = host.home / ".ssh"
    write(folder / "known_hosts", f"[{name}]:{port} {host_key}")
    lines = [
        f"HostName {name}",
        f"Port {port}",
        "User git",
        f"IdentityFile {folder}/key",
        "IdentitiesOnly yes",
    ]
    write(
        folder / "config", "\n".join(["Host forge", *lines, f"UserKnownHostsFile {folder}/known_hosts", ""])
    )
    host.git("config", "--global", "core.sshCommand", f"ssh -F {folder}/config")


def sshd(host_key, users_key):
    """OpenSSH's server, for `internet.tcp`. Its user is made up, so it needs no privilege or real home."""
    home = host_key.parent
    settings = f"HostKey {host_key}\nAuthorizedKeysFile {users_key}.pub\n"
    settings += "StrictModes no\nUsePAM no\nAcceptEnv GIT_PROTOCOL\n"
    users = write(home / "passwd", f"git:x:4243:4243::{home}:/bin/sh\n")
    command = ["bwrap", "--dev-bind", "/", "/", "--unshare-user", "--uid", "4243", "--gid", "4243"]
    command += ["--ro-bind", users, "/etc/passwd"]
    command += ["/usr/sbin/sshd", "-i", "-f", write(home / "sshd_config", settings)]
    return lambda stream: subprocess.run(command, stdin=stream, stdout=stream, env={"PATH": "/usr/bin:/bin"})


class Forge:
    """git's own HTTP server and OpenSSH's. Only the user's git config trusts its certificate."""

    def __init__(self, host, internet, name="git.test"):
        self.host, self.root = host, host.root / "forge"
        self.is_public = False
        self.authority, bundle = trustme.CA(), host.home / "private/forge.pem"
        write(bundle, self.authority.cert_pem.bytes().decode())
        self.site = internet.web(name, self._respond, (443,), self.authority)
        for variable in internet.env:
            host.env.pop(variable, None)
        host.git("config", "--global", f"http.https://{name}.sslCAInfo", bundle)
        self.helper_calls = use_helper(host)
        self.key, host_key = keygen(host, host.home / ".ssh/key"), keygen(host, self.root / "host_key")
        use_ssh(host, name, 2222, host_key.with_suffix(".pub").read_text())
        self.sshd = internet.tcp(name, 2222, sshd(host_key, self.key))

    def as_origin(self):
        self.create("app")
        self.host.git("remote", "add", "origin", f"https://{self.site.name}/team/app.git")
        return self

    def create(self, name):
        """With the project's main in it."""
        self.host.git("clone", "-q", "--bare", self.host.project, path := self.root / f"team/{name}.git")
        self.host.git("-C", path, "config", "receive.advertisePushOptions", "true")
        return path

    def refs(self, name="app"):
        listed = self.host.git(
            "-C", self.root / f"team/{name}.git", "for-each-ref", "--format=%(refname) %(subject)"
        )
        return dict(line.split(" ", 1) for line in listed.splitlines())

    def _respond(self, request):
        path, _, query = request.path.partition("?")
        login, is_open = request.headers["Authorization"], self.is_public and "receive" not in request.path
        if login != BASIC and not is_open:
            return 401, {"WWW-Authenticate": 'Basic realm="forge"'}, f"not {login}".encode()
        variables = {
            "GIT_PROJECT_ROOT": str(self.root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "me",
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "REQUEST_METHOD": request.method,
            "CONTENT_TYPE": request.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": request.headers.get("Content-Encoding", ""),
            "HTTP_GIT_PROTOCOL": request.headers.get("Git-Protocol", ""),
            "SEEN_LOGIN": request.headers.get("Authorization", ""),
            "PATH": "/usr/bin:/bin",
        }
        output = subprocess.run(
            ["git", "http-backend"], input=request.body, env=variables, capture_output=True
        ).stdout
        head, _, body = output.partition(b"\r\n\r\n")
        headers = dict(email.message_from_bytes(head))
        return int(headers.pop("Status", "200")[:3]), headers, body


class Gitea(contextlib.ExitStack):
    """The real one, on git.test, with the user `me` and their ssh key."""

    def __init__(self, host, internet):
        super().__init__()
        self.host, root, address = host, host.root / "gitea", internet.name("git.test")
        certificate = internet.authority.issue_cert("git.test")
        pem = write(root / "tls.pem", certificate.private_key_and_cert_chain_pem.bytes().decode())
        host_key, self.key = keygen(host, root / "host_key"), keygen(host, host.home / ".ssh/key")
        settings = f"""
            RUN_USER = {pwd.getpwuid(os.getuid()).pw_name}
            WORK_PATH = {root}
            I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true
            [server]
            PROTOCOL = https
            DOMAIN = git.test
            ROOT_URL = https://git.test/
            LOCAL_ROOT_URL = https://git.test/
            HTTP_ADDR = {address}
            HTTP_PORT = 443
            CERT_FILE = {pem}
            KEY_FILE = {pem}
            OFFLINE_MODE = true
            LFS_START_SERVER = true
            START_SSH_SERVER = true
            BUILTIN_SSH_SERVER_USER = git
            SSH_LISTEN_HOST = {address}
            SSH_PORT = 2222
            SSH_SERVER_HOST_KEYS = {host_key}
            [database]
            DB_TYPE = sqlite3
            SQLITE_JOURNAL_MODE = OFF
            [security]
            INSTALL_LOCK = true
            PASSWORD_HASH_ALGO = pbkdf2_v1
            [actions]
            ENABLED = false
            [cron]
            ENABLED = false
            [log]
            LEVEL = Warn
        """
        ini = write(root / "app.ini", "\n".join(map(str.strip, settings.splitlines())))
        gitea = [PREFIX.resolve() / "bin/gitea", "--config", ini]
        env = {"HOME": str(root), "PATH": "/usr/bin:/bin"}
        host.outside(*gitea, "migrate", env=env, cwd=root, check=True)
        user = (
            "--username",
            "me",
            "--password",
            PASSWORD,
            "--email",
            "me@git.test",
            "--must-change-password=false",
        )
        host.outside(*gitea, "admin", "user", "create", *user, env=env, cwd=root, check=True)
        log = self.enter_context((root / "output").open("w"))
        server = self.enter_context(
            subprocess.Popen([*gitea, "web"], env=env, cwd=root, stdout=log, stderr=log)
        )
        self.callback(server.kill)
        eventually(lambda: host.outside("curl", "-s", "https://git.test/api/healthz").returncode == 0, 90)
        self.api("user/keys", title="mine", key=self.key.with_suffix(".pub").read_text())
        use_helper(host)
        use_ssh(host, "git.test", 2222, host_key.with_suffix(".pub").read_text())

    def api(self, path, **fields):
        body = ("-H", "Content-Type: application/json", "-d", json.dumps(fields)) if fields else ()
        url = f"https://git.test/api/v1/{path}"
        return json.loads(
            self.host.outside("curl", "-fsS", "-u", f"me:{PASSWORD}", *body, url, check=True).stdout
        )
