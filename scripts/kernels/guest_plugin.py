"""A pytest plugin for the guest: `--one-case`, and failures shown as they happen."""


def pytest_addoption(parser):
    parser.addoption("--one-case", action="store_true", help="only the first case of each parametrized test")


def pytest_collection_modifyitems(config, items):
    if config.getoption("one_case"):
        first = {}
        for item in items:
            first.setdefault(item.nodeid.partition("[")[0], item)
        config.hook.pytest_deselected(items=[item for item in items if item not in first.values()])
        items[:] = first.values()


def pytest_runtest_logreport(report):
    """The summary comes an hour later, and never if the run is interrupted."""
    if report.failed:
        print(f"\nFAILED {report.nodeid}\n{report.longreprtext}", flush=True)
