import re

import pytest

from sandbox.core.policy.schema import validate
from tests.support.isolation import CHECKOUT

PAGES = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").rglob("*.md"))]


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_each_promise_names_a_test_that_exists():
    named = re.findall(r"`(\S+\.py)::(\w+)`", (CHECKOUT / "docs/threat-model.md").read_text())
    assert len(named) > 30
    assert not [name for file, name in named if f"def {name}(" not in (CHECKOUT / "tests" / file).read_text()]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(CHECKOUT)))
def test_links_lead_somewhere(page):
    for path, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not heading or heading in anchors(target), f"{path}#{heading}"


def test_the_example_profile_is_valid():
    example = re.search(r"```toml\n(.*?)```", (CHECKOUT / "docs/profiles.md").read_text(), re.DOTALL)[1]
    assert validate(example, "example")["limits"] == {"timeout": 7200}
