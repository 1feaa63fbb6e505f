"""Jobs that a test defines for itself, and runs in its own process."""

import uuid

import taskevents


def job(function=None, **options):
    """As `taskevents.job`, for a function that no other process will need to import."""
    if function is None:
        return lambda function: job(function, **options)
    function.__qualname__ = f"{function.__name__}_{uuid.uuid4().hex}"
    return taskevents.job(function, **options)
