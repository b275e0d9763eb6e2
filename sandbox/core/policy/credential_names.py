"""Tells by its name that a path may hold credentials. It decides what is offered, never what is hidden."""

import re

_NAMES = (
    r"(?is)\.(?:ssh|gnupg|aws|azure|kube|docker|netrc|npmrc|pypirc|pgpass|password-store|env(?:\..*)?)"
    r"|gcloud|keyrings|g?shadow|id_(?:rsa|dsa|ecdsa|ed25519)|auth\.json|.*\.(?:pem|key|p12|kdbx)"
    r"|.*(?:credential|secret|token|passw).*"
)


def names_credentials(path: str) -> bool:
    return any(re.fullmatch(_NAMES, part) for part in path.split("/"))
