"""The resolver of links, with the kernel as the witness."""

import errno
import os
import random

import pytest

from sandbox.core.linux.links import MAXSYMLINKS, follow, real_path, resolve


def by_the_kernel(path):
    fd = os.open(path, os.O_PATH)
    try:
        return os.readlink(f"/proc/self/fd/{fd}")
    finally:
        os.close(fd)


@pytest.mark.parametrize("seed", range(5))
def test_it_agrees_with_the_kernel(tmp_path, seed):
    choose = random.Random(seed).choice

    def way():
        return choose(["", f"{tmp_path}/"]) + "/".join(
            choose([*"aaxy.", ".."]) for _ in range(choose([1, 2, 3]))
        )

    (tmp_path / "a/a/a").mkdir(parents=True)
    for link in ("x", "y", "a/x", "a/y", "a/a/x"):
        (tmp_path / link).symlink_to(way())
    reached = 0
    for path in (os.path.join(tmp_path, way()) for _ in range(300)):
        if os.path.exists(path):
            assert real_path(path) == by_the_kernel(path)
            reached += 1
    assert reached > 50


def test_it_gives_up_where_the_kernel_does(tmp_path):
    (tmp_path / "0").touch()
    for number in range(1, MAXSYMLINKS + 2):
        (tmp_path / str(number)).symlink_to(str(number - 1))
    longest = follow(f"{tmp_path}/{MAXSYMLINKS}")
    assert (longest.real, len(longest.links)) == (by_the_kernel(tmp_path / str(MAXSYMLINKS)), MAXSYMLINKS)
    for resolver in (by_the_kernel, real_path):
        with pytest.raises(OSError, match=os.strerror(errno.ELOOP)):
            resolver(f"{tmp_path}/{MAXSYMLINKS + 1}")


@pytest.mark.parametrize("number", [errno.EACCES, errno.EIO])
def test_a_name_that_cannot_be_looked_at_is_not_taken_for_no_link(monkeypatch, number):
    def readlink(path):
        raise OSError(number, os.strerror(number), path)

    monkeypatch.setattr(os, "readlink", readlink)
    with pytest.raises(OSError, match=os.strerror(number)):
        real_path("/a/b")


def test_what_is_missing_is_kept_as_spelled(tmp_path):
    assert real_path(f"{tmp_path}/gone/./{'n' * 300}/x/..") == f"{tmp_path}/gone/{'n' * 300}"
    links = {b"/a": b"b", b"/b/c": b"/d"}
    assert resolve(b"/a/c/", links.get) == b"/d"
    assert resolve(b"/a/c/", links.get, follow_last=False) == b"/b/c"


def test_a_loop_of_links_fails_inside_as_on_the_host(host):
    script = "ln -sfn loop loop; echo x > loop; echo x > loop/file"
    assert host.run(script).stderr.count(os.strerror(errno.ELOOP)) == 2
    assert not host.events(action="gap")


def test_a_folder_on_path_that_cannot_be_reached_is_left_out(host):
    (host.home / "locked/bin").mkdir(parents=True)
    (host.home / "locked").chmod(0)
    (host.home / "loop").symlink_to("loop")
    path = f"{host.home}/locked/bin:{host.home}/loop:{host.env['PATH']}"
    assert host.run("echo ran", env={"PATH": path}).stdout == "ran\n"
