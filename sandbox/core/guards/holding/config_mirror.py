"""Git's config is held key by key: the harmless ones reach the host, and the others exist only inside."""

import contextlib
from collections.abc import Callable

from sandbox.core.git import config as gitconfig
from sandbox.core.git.errors import GitFormatError
from sandbox.core.guards.git_config import GitConfigs
from sandbox.core.guards.holding.host_side import HostSide
from sandbox.core.guards.holding.mirror import Mirror
from sandbox.core.guards.holding.trees import FileContent
from sandbox.core.guards.holding.waiting import PLAIN, HeldChange
from sandbox.core.policy.reasons import Reason

_MOST_ROUNDS = 20  # of sorting out the keys that are objected to; past that, all are held


class ConfigMirror(Mirror):
    def __init__(
        self, side: HostSide, root: str, configs: GitConfigs, is_skipped: Callable[[str], bool]
    ) -> None:
        super().__init__(side, root, is_folder=False, lasts=True, is_skipped=is_skipped)
        self._configs = configs
        self._keys: gitconfig.ValuesByKey = {}  # where the copy differs from the host
        self._earlier_keys: gitconfig.ValuesByKey = {}
        self._host_text: bytes | None = None
        self._copy_text = b""

    def inherit(self, change: HeldChange, content: FileContent | None) -> None:
        self._keys, self._earlier_keys = dict(change.keys or {}), dict(change.keys or {})
        self._host_text, self.is_touched = None, True
        self.reconcile()

    def reconcile(self, is_final: bool = False) -> None:
        if not self.host.status("") or (self.is_removed and self.is_touched):
            self._remove()
            return
        host, copy = self.host.read(""), self.copy.scan(notes_writers=not is_final)
        if copy.busy:
            return
        text, written = host.data, self.copy.read("").data
        if (text, written) == (self._host_text, self._copy_text):
            return
        try:
            self._keys |= gitconfig.differences(self._copy_text, written)
            text = self._publish_harmless(text)
            if host.data != self._host_text:
                written = gitconfig.with_values(text, self._keys)
                self.copy.write("", FileContent(host.mode, written))
        except GitFormatError as error:
            raise OSError(0, f"it is no git config ({error})") from None
        self._host_text, self._copy_text, self.is_removed = text, written, False
        self._update_held(text)

    def _publish_harmless(self, text: bytes) -> bytes:
        present = gitconfig.by_key(text)
        self._keys = {key: values for key, values in self._keys.items() if values != present.get(key, [])}
        harmless = {
            key: values for key, values in self._keys.items() if values != self._earlier_keys.get(key)
        }
        for _ in range(_MOST_ROUNDS):
            new = gitconfig.with_values(text, harmless)
            if not harmless or gitconfig.differences(text, new) != harmless:
                break
            if (objected := self._configs.objection(self.root, text, new)) is not None:
                harmless.pop(objected, None)
                continue
            if not self._overwrite_host(new):
                break
            self._keys = {key: values for key, values in self._keys.items() if key not in harmless}
            return new
        return text

    def _overwrite_host(self, text: bytes) -> bool:
        """Not if the file has another name, which would change with it."""
        with contextlib.suppress(OSError):
            if (status := self.host.status("")) and status.st_nlink == 1:
                with self._side.changing(self.root, "write"):
                    self._configs.overwrite(self.root, text)
                return True
        return False

    def _update_held(self, text: bytes) -> None:
        side = self._side
        if self._keys == self._earlier_keys:
            side.held.pop(self.root, None)
        elif self.root not in side.held or side.held[self.root].keys != self._keys:
            known = (side.held[self.root].keys or {}) if self.root in side.held else self._earlier_keys
            newest = [key for key in self._keys if self._keys[key] != known.get(key)] or [*self._keys, ""]
            change = HeldChange(self.root, None, None, rule="", lasts=True, keys=dict(self._keys))
            side.hold(change, None, Reason("git config", newest[0]))

    def _remove(self) -> None:
        """Repositories come and go in a project. The config of one that was there at the launch stays."""
        if self.may_go and self.host.status(""):
            self.before_removal()
            if self.root in self._side.placeholders:
                self.remove_placeholder()
            else:
                with self._side.changing(self.root, "delete"):
                    self.host.remove("")
        self._keys, self._host_text, self._copy_text = {}, None, b""
        self.copy.write("", FileContent(PLAIN, b""))
        self._side.held.pop(self.root, None)
        self.is_removed, self.is_touched = True, False
