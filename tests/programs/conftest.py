from tests.jobs.conftest import held  # noqa: F401
