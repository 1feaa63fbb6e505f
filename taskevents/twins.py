from __future__ import annotations

from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any

from asgiref.sync import sync_to_async


def twin[**P, T](function: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    """The async form of a function or method: one hop to Django's thread for the whole transaction."""
    in_thread = sync_to_async(function)

    @wraps(function)
    async def call(*args: P.args, **kwargs: P.kwargs) -> T:
        return await in_thread(*args, **kwargs)

    return call
