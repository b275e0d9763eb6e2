"""The session's own certificate authority. Its key is in this process's memory, and nowhere else."""

import ssl
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

from sandbox.core.gateway.broker.upstreams import load_identity
from sandbox.core.gateway.dial import LOOPBACK
from sandbox.core.policy.hosts import Host, apparent_scope

_LIFETIME = timedelta(days=365)
_PEM = serialization.Encoding.PEM


def _named(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, text)])


class SessionAuthority:
    def __init__(self) -> None:
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = _named(f"sandbox session {x509.random_serial_number():040x}"[:32])
        self._contexts: dict[Host, ssl.SSLContext] = {}
        signs_certificates = x509.KeyUsage(
            digital_signature=False,
            content_commitment=False,
            key_encipherment=False,
            data_encipherment=False,
            key_agreement=False,
            key_cert_sign=True,
            crl_sign=True,
            encipher_only=False,
            decipher_only=False,
        )
        self.certificate = self._issue(
            self._name, self._key, x509.BasicConstraints(ca=True, path_length=0), signs_certificates
        )

    def server_for(self, host: Host) -> ssl.SSLContext:
        """It offers HTTP/1.1 alone, and turns away a client that names another server."""
        if host not in self._contexts:
            hosts = {host, *(("localhost", *LOOPBACK) if apparent_scope(host) == "loopback" else ())}
            names = [x509.DNSName(each) if isinstance(each, str) else x509.IPAddress(each) for each in hosts]
            key, context = ec.generate_private_key(ec.SECP256R1()), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            usage = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
            certificate = self._issue(
                _named("sandbox broker"), key, x509.SubjectAlternativeName(names), usage
            )
            key_pem = key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
            load_identity(context, certificate, key_pem.decode())
            context.set_alpn_protocols(["http/1.1"])
            known = {None, *map(str, hosts)}
            context.sni_callback = lambda _, name, __: (
                None
                if (name and name.lower().removesuffix(".")) in known
                else ssl.ALERT_DESCRIPTION_UNRECOGNIZED_NAME
            )
            self._contexts[host] = context
        return self._contexts[host]

    def _issue(
        self, name: x509.Name, key: ec.EllipticCurvePrivateKey, *extensions: x509.ExtensionType
    ) -> str:
        start = datetime.now(UTC) - timedelta(days=1)
        builder = x509.CertificateBuilder(
            self._name, name, key.public_key(), x509.random_serial_number(), start, start + _LIFETIME
        )
        identifiers = (
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
        )
        for extension in (*extensions, *identifiers):
            is_critical = isinstance(extension, x509.BasicConstraints | x509.KeyUsage)
            builder = builder.add_extension(extension, is_critical)
        return builder.sign(self._key, hashes.SHA256()).public_bytes(_PEM).decode()
