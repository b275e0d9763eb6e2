"""Where `--html` writes."""

from tests.support.host import write
from tests.support.sessions import latest


def test_the_root_folder_is_no_project(host):
    """Or `--html /dev/stdout` from there would replace that link."""
    host.run("true", check=True)
    target, link = write(host.root / "target", ""), host.root / "link"
    link.symlink_to(target)
    host.sandbox("report", latest(host).id, "--html", str(link), cwd="/", check=True)
    assert link.is_symlink() and "<html" in target.read_text()
