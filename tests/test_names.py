"""A reader who searches for a type's name finds one definition."""

import ast
import re
from collections import defaultdict

import pytest

from tests.support.isolation import CHECKOUT

pytestmark = pytest.mark.pure


def types_in(path):
    for node in ast.parse(path.read_text()).body:
        if isinstance(node, ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Assign):
            names = (target.id for target in node.targets if isinstance(target, ast.Name))
            yield from (name for name in names if re.match(r"_?[A-Z][a-z]", name))


def test_each_type_has_a_name_of_its_own():
    places = defaultdict(list)
    for path in (CHECKOUT / "sandbox").rglob("*.py"):
        for name in types_in(path):
            places[name.lstrip("_")].append(str(path.relative_to(CHECKOUT)))
    assert len(places) > 200
    assert {name: paths for name, paths in places.items() if len(paths) > 1} == {}
