from tests.jobs.conftest import held, queue, use_queue  # noqa: F401
