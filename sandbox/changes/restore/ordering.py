"""Sorts a restore's steps into units, and the units into an order in which each can be taken by itself."""

from collections.abc import Iterable, Iterator

from sandbox.changes.versions.state import ContentId, is_file, is_folder
from sandbox.changes.versions.transactions import RestoreStep
from sandbox.changes.versions.tree import TOP, split

StepGroup = list[RestoreStep]


def stays_in_place(step: RestoreStep) -> bool:
    """Only its mode or attributes change."""
    return step.link_to == step.path or (is_folder(step.current) and is_folder(step.wanted))


def movable(steps: Iterable[RestoreStep]) -> dict[ContentId, RestoreStep]:
    """The steps that take a file away from its path, by the version that it holds."""
    found: dict[ContentId, RestoreStep] = {}
    for step in steps:
        if step.current and is_file(step.current) and not stays_in_place(step):
            found.setdefault(step.current.content_id, step)
    return found


def units_in_order(steps: list[RestoreStep]) -> list[StepGroup]:
    """A folder is made before the units that fill it, and removed after those that empty it.

    So a unit that fails needs no other to be rolled back. Units that wait for each other become one.
    """
    groups = _UnionFind(len(steps))
    for one, other in _bound_together(steps):
        groups.join(one, other)
    needs = list(_earlier_and_later(steps))
    order, circular = _sorted(groups, needs)
    if circular:
        _, also_backwards = _sorted(groups, [(later, earlier) for earlier, later in needs])
        circular &= also_backwards
        for earlier, later in [pair for pair in needs if circular.issuperset(map(groups.find, pair))]:
            groups.join(earlier, later)
        order, _ = _sorted(groups, needs)
    members: dict[int, StepGroup] = {group: [] for group in order}
    for index, step in enumerate(steps):
        members[groups.find(index)].append(step)
    return [_named(unit) for unit in members.values()]


def _named(unit: StepGroup) -> StepGroup:
    if len(unit) == 1:
        return unit
    name = next((step.unit for step in unit if step.unit), unit[0].path)
    return [step._replace(unit=name) for step in unit]


def _bound_together(steps: list[RestoreStep]) -> Iterator[tuple[int, int]]:
    """The steps of a named unit, the names of one file, and the two ends of a move."""
    index_of = {step.path: index for index, step in enumerate(steps)}
    sources = movable(steps)
    first_name: dict[int, int] = {}
    first: dict[str, int] = {}
    for index, step in enumerate(steps):
        if step.unit is not None:
            yield index, first.setdefault(step.unit, index)
        if step.link_to in index_of:
            yield index, index_of[step.link_to]
        if step.wanted and (source := sources.get(step.wanted.content_id)):
            yield index, index_of[source.path]
        # A file may get another mode, which its other names would show.
        if step.current and is_file(step.current) and step.current.links > 1:
            yield index, first_name.setdefault(step.current.inode, index)


def _earlier_and_later(steps: list[RestoreStep]) -> Iterator[tuple[int, int]]:
    folders = {s.path: index for index, s in enumerate(steps) if is_folder(s.current) != is_folder(s.wanted)}
    for index, step in enumerate(steps):
        if step.path != TOP and (parent := folders.get(split(step.path)[0])) is not None:
            yield (parent, index) if is_folder(steps[parent].wanted) else (index, parent)


def _sorted(groups: "_UnionFind", needs: list[tuple[int, int]]) -> tuple[list[int], set[int]]:
    """Kahn's algorithm. It also returns the groups that are in a cycle, or wait for one."""
    waiting = dict.fromkeys(map(groups.find, range(len(groups.parents))), 0)
    followers: dict[int, list[int]] = {}
    for pair in needs:
        earlier, later = map(groups.find, pair)
        if earlier != later:
            waiting[later] += 1
            followers.setdefault(earlier, []).append(later)
    order = [group for group, count in waiting.items() if not count]
    for group in order:
        for later in followers.get(group, ()):
            waiting[later] -= 1
            if not waiting[later]:
                order.append(later)
    return order, {group for group, count in waiting.items() if count}


class _UnionFind:
    def __init__(self, size: int) -> None:
        self.parents = list(range(size))

    def find(self, item: int) -> int:
        parents = self.parents
        while parents[item] != item:
            parents[item] = parents[parents[item]]
            item = parents[item]
        return item

    def join(self, one: int, other: int) -> None:
        self.parents[self.find(one)] = self.find(other)
