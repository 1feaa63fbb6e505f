import pytest

import taskevents
from taskevents import clock


@pytest.fixture
def task(transactional_db):
    return taskevents.create("work")


@pytest.fixture
def advance(monkeypatch):
    """Move the database's clock forward, as this process sees it."""
    return lambda seconds: monkeypatch.setattr(clock, "offset", clock.offset + seconds)
