"""A pytest plugin for `test-kernels --one-case`."""


def pytest_addoption(parser):
    parser.addoption("--one-case", action="store_true", help="only the first case of each parametrized test")


def pytest_collection_modifyitems(config, items):
    if config.getoption("one_case"):
        first = {}
        for item in items:
            first.setdefault(item.nodeid.partition("[")[0], item)
        config.hook.pytest_deselected(items=[item for item in items if item not in first.values()])
        items[:] = first.values()
