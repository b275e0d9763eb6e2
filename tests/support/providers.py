"""Mocks of Anthropic's and OpenAI's sign-in, from what the agents send. A refresh token works once."""

import base64
import json
import threading
import time
from urllib.parse import parse_qsl

from tests.support.model_server import reply_to

SIGNED = "madeUpSignatureQ7x9Zk2w4"  # no piece of its base64 occurs in a program
_ACCOUNT = {"uuid": "11111111-1111-4111-8111-111111111111", "email": "me@example.com"}
_ORGANIZATION = {"uuid": "22222222-2222-4222-8222-222222222222", "organization_type": "claude_enterprise"}
_WORKSPACE = {
    "id": "made-up",
    "workspace_backend_origin": "https://chatgpt.com",
    "account_routing_override": "NO_CONSTRAINT",
}


def _jwt(name, lifetime):
    claims = {"exp": lifetime, "https://api.openai.com/auth": {"chatgpt_account_id": "made-up"}}
    return f"e30.{base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip('=')}.{name}"


class Providers:
    def __init__(self, internet):
        self.issued, self.turns, self.refreshes = [], [], 0
        self.lifetime = 3600  # of the next tokens
        self.scope = "user:profile user:inference user:sessions:claude_code user:mcp_servers"
        self.before_refresh = lambda: None
        self.managed_settings = {}
        self._access, self._refresh, self._lock = set(), None, threading.Lock()
        names = (
            "platform.claude.com",
            "api.anthropic.com",
            "auth.openai.com",
            "chatgpt.com",
            "api.openai.com",
        )
        self.sites = {name: internet.web(name, self._respond, (443,)) for name in names}

    def issue(self, is_openai):
        """As the token endpoint does."""
        name = f"{SIGNED}{len(self.issued):04}-0123456789abcdef"
        expiry = int(time.time()) + self.lifetime
        tokens = {"access_token": f"sk-ant-oat01-{name}A", "refresh_token": f"sk-ant-ort01-{name}R"}
        if is_openai:
            tokens = {
                "access_token": _jwt(f"{name}A", expiry),
                "id_token": _jwt(f"{name}I", expiry),
                "refresh_token": f"rt_{name}R",
            }
        self.issued += tokens.values()
        self._access, self._refresh = self._access | {tokens["access_token"]}, tokens["refresh_token"]
        return tokens | {
            "expires_in": self.lifetime,
            "scope": self.scope,
            "account": _ACCOUNT,
            "token_type": "Bearer",
        }

    def accept(self, key):
        self.issued.append(key)
        self._access.add(key)
        return key

    def _respond(self, request):
        path = request.path.partition("?")[0]
        key = request.headers["x-api-key"] or request.headers.get("Authorization", "").removeprefix("Bearer ")
        if path.endswith("/oauth/token"):
            return self._tokens(request)
        if key not in self._access:
            return _json({"error": {"type": "authentication_error", "message": f"not {key}"}}, 401)
        if request.method == "POST" and (stream := reply_to(path, "scripted", None)):
            self.turns.append(key)
            return 200, {"Content-Type": "text/event-stream"}, stream.encode()
        if path.endswith("/create_api_key"):
            return _json({"raw_key": self.accept(f"sk-ant-api03-{SIGNED}-minted-0123456789")})
        documents = {
            "/api/oauth/profile": {"account": _ACCOUNT, "organization": _ORGANIZATION},
            "/backend-api/wham/accounts/check": {"accounts": [_WORKSPACE]},
            "/api/oauth/claude_cli/roles": {"organization_role": "user"},
            "/api/claude_code/settings": {"uuid": "a", "checksum": "b", "settings": self.managed_settings},
        }
        return (
            _json(documents[path])
            if path in documents
            else _json({}, 426 if request.headers["Upgrade"] else 404)
        )

    def _tokens(self, request):
        text = request.body.decode()
        fields = json.loads(text) if text.startswith("{") else dict(parse_qsl(text))
        if fields["grant_type"] == "refresh_token":
            self.before_refresh()
        with self._lock:
            if fields["grant_type"] == "refresh_token":
                if fields["refresh_token"] != self._refresh:
                    return _json({"error": "invalid_grant", "sent": fields["refresh_token"]}, 400)
                self.refreshes += 1
            elif "token-exchange" in fields["grant_type"]:
                return _json({"access_token": self.accept(f"sk-proj-{SIGNED}-exchanged-0123456789")})
            return _json(self.issue("openai" in request.headers["Host"]))


def _json(document, status=200):
    return status, {"Content-Type": "application/json"}, json.dumps(document).encode()
