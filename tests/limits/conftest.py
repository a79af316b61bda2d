from tests.worker.resilience.conftest import jobworker, route  # noqa: F401
