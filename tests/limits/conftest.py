from tests.resilience.conftest import jobworker, route  # noqa: F401
