"""Named servers, a resolver and a certificate authority, all inside the tests' own network namespace.

with Internet(tmp_path) as internet:
    api = internet.web("api.example.com")         # http on port 80 and https on 443
    host.run("curl https://api.example.com/", "--allow-host", api.name, env=internet.env)
    assert [request.path for request in api.requests] == ["/"]
    address = internet.name("model.example.com")  # for a server of your own to listen on
"""

import contextlib
import http.server
import ipaddress
import socket
import socketserver
import ssl
import threading
from typing import NamedTuple

import dns.message
import dns.rcode
import dns.rdatatype
import dns.rrset
import trustme

from tests.support.isolation import PUBLIC_RANGE, RESOLVER_ADDRESS


class Request(NamedTuple):
    method: str
    path: str
    headers: object
    body: bytes


class Site:
    """What a server has seen."""

    def __init__(self, name, address):
        self.name = name
        self.address = address
        self.connections = 0
        self.requests = []


class Internet(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.queries = []  # every name that reached the host's resolver
        self.authority = trustme.CA()
        self.bundle = folder / "authority.pem"
        self.authority.cert_pem.write_to_path(self.bundle)
        self.env = dict.fromkeys(
            ("SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS", "PIP_CERT"),
            str(self.bundle),
        )
        self._names = {}
        self._unused = map(str, ipaddress.ip_network(PUBLIC_RANGE).hosts())
        self._start(socketserver.UDPServer((RESOLVER_ADDRESS, 53), self._answer_query))

    def name(self, name, *addresses):
        """Makes the name resolve, to a new public address unless others are given. Returns the first."""
        if addresses or name not in self._names:
            self._names[name] = addresses or (next(self._unused),)
        return self._names[name][0]

    def tls(self, *names, authority=None):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        (authority or self.authority).issue_cert(*names).configure_cert(context)
        return context

    def tcp(self, name, port, talk, tls=None, site=None):
        """Calls `talk(connection)` on a thread for each connection."""
        site = site or Site(name, self.name(name))

        def secure(connection):
            return tls.wrap_socket(connection, server_side=True) if tls else connection

        def handle(connection, *_):
            site.connections += 1
            with contextlib.suppress(OSError), secure(connection) as stream:
                talk(stream)

        self._start((_Server6 if ":" in site.address else _Server)((site.address, port), handle))
        return site

    def web(self, name, respond=None, ports=(80, 443), authority=None):
        """Speaks TLS on 443 and 8443. `respond(request)` gives a body, or (status, headers, body)."""
        site = Site(name, self.name(name))
        respond = respond or (lambda request: f"hello from {name}\n".encode())
        for port in ports:
            tls = self.tls(name, site.address, authority=authority) if port in (443, 8443) else None
            self.tcp(name, port, lambda stream: _WebHandler(stream, ("", 0), (site, respond)), tls, site)
        return site

    def _start(self, server):
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        self.callback(server.server_close)
        self.callback(server.shutdown)

    def _answer_query(self, request, client, _):
        packet, listener = request
        query = dns.message.from_wire(packet)
        question, reply = query.question[0], dns.message.make_response(query, recursion_available=True)
        name = question.name.to_text(omit_final_dot=True)
        self.queries.append(name)
        if name not in self._names:
            reply.set_rcode(dns.rcode.NXDOMAIN)
        for address in self._names.get(name, ()):
            if question.rdtype == (dns.rdatatype.AAAA if ":" in address else dns.rdatatype.A):
                reply.answer.append(dns.rrset.from_text(question.name, 0, "IN", question.rdtype, address))
        listener.sendto(reply.to_wire(), client)


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = 4096


class _Server6(_Server):
    address_family = socket.AF_INET6


class _WebHandler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        site, respond = self.server
        request = Request(self.command, self.path, self.headers, self._body())
        site.requests.append(request)
        reply = respond(request)
        status, headers, body = (200, {}, reply) if isinstance(reply, bytes) else reply
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_GET

    def _body(self):
        if "Transfer-Encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while size := int(self.rfile.readline() or b"0", 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def log_message(self, *_):
        pass
