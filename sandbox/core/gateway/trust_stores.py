"""Makes clients inside trust the session's authority: each of their bundles gets a copy that ends with it."""

import os
from collections.abc import Iterable, Mapping

from sandbox.core.folders import Folders
from sandbox.core.gateway.authorities import SYSTEM_BUNDLES, VARIABLES, find_authorities
from sandbox.core.linux.links import follow_if_reachable, real_path_so_far
from sandbox.core.walls.broker_inside import TRUST_FOLDER, TrustStore
from sandbox.core.walls.user_files import planted_link

_ALWAYS_SET = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")  # for clients that bring their own
_FOLDERS = ("SSL_CERT_DIR", "GIT_SSL_CAPATH")
_JAVA_STORES = ("/etc/ssl/certs/java/cacerts", "/etc/pki/java/cacerts")


class TrustStores:
    def __init__(self, inside: Mapping[str, str], set_by_user: Mapping[str, str], folders: Folders) -> None:
        """Both map variables to paths. One that the user points at no bundle on the host is left alone."""
        given = find_authorities({"SSL_CERT_FILE": "", **set_by_user}, folders).environment
        self._folders = folders
        self._bundles = {name: path for name, path in {**given, **inside}.items() if name in VARIABLES}
        self._left_alone = {*_FOLDERS, *(set_by_user.keys() - self._bundles.keys())}
        self.stores: dict[str, TrustStore] = {}  # by original
        self.variables: dict[str, str] = {}

    def for_git(self) -> str:
        """For its `http.URL.sslCAInfo`, which its variable outranks."""
        self._replace("GIT_SSL_CAINFO", None)
        return self._copy("")

    def for_everyone(self, environ: Mapping[str, str]) -> None:
        system = list(dict.fromkeys(self._existing(SYSTEM_BUNDLES)))
        usual = self._bundles.get("SSL_CERT_FILE") or next(iter(system), "")
        defaults = dict.fromkeys(_ALWAYS_SET, usual) | {"NODE_EXTRA_CA_CERTS": ""}  # which only adds
        for variable in VARIABLES:
            self._replace(variable, defaults.get(variable))
        javas = (f"{folder}/java" for folder in environ.get("PATH", "").split(":") if folder.startswith("/"))
        java = next(filter(os.path.isfile, javas), "")
        # Any link may choose the JDK, as a version manager's does. None that is planted may choose its store.
        named = (environ.get("JAVA_HOME", ""), java and f"{java}/../..")
        homes = [real_path_so_far(home) for home in named if home.startswith("/")]
        in_homes = [f"{home}/{runtime}lib/security/cacerts" for home in homes for runtime in ("", "jre/")]
        for path in [*system, *self._existing([*_JAVA_STORES, *in_homes])]:
            self._copy(path)
            self.stores[path] = self.stores[path]._replace(covers=True, is_javas=path not in system)

    def _replace(self, variable: str, default: str | None) -> None:
        """For an unset variable, "" gives a bundle of the authority alone, and None leaves it unset."""
        original = self._bundles.get(variable, default)
        if original is not None and variable not in self._left_alone and not os.path.isdir(original):
            self.variables[variable] = self._copy(original)

    def _copy(self, original: str) -> str:
        store = self.stores.setdefault(original, TrustStore(str(len(self.stores)), original))
        return f"{TRUST_FOLDER}/{store.name}"

    def _existing(self, paths: Iterable[str]) -> list[str]:
        trails = map(follow_if_reachable, filter(os.path.isfile, paths))
        return [trail.real for trail in trails if trail and not planted_link(self._folders, trail)]
