from tests.support.fixtures import internet  # noqa: F401
