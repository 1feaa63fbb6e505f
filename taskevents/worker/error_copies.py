"""An exception as plain data, and back as a copy that the same `except` clauses catch.

Pickle is not used: it would store whatever an error refers to, such as a request with its credentials.
"""

import inspect
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import reduce
from typing import Any, NoReturn

from taskevents import exact
from taskevents.exceptions import InvalidPayload, ReplayError

_ADVICE = "Handle the error inside the function that once() calls."


def _is_storable(value: Any) -> bool:
    with suppress(InvalidPayload):
        return bool(exact.dumps(value, "value"))
    return False


def _read_attributes(error: BaseException) -> dict[str, Any]:
    """The public ones, with the values of properties."""
    attributes = {}
    for name in dir(error):
        if not name.startswith("_") and name not in ("args", "exceptions"):
            with suppress(Exception):
                if not inspect.isroutine(value := getattr(error, name)):
                    attributes[name] = value
    return attributes


def _read_numbers(value: Any) -> dict[str, Any]:
    """What is kept of an object that can't be stored, such as a response's `status_code`."""
    members = getattr(value, "__dict__", {}).items()
    return {name: item for name, item in members if type(item) in (bool, int, float)}


def describe_error(error: BaseException) -> dict[str, Any]:
    attributes = _read_attributes(error)
    stored = {name: value for name, value in attributes.items() if _is_storable(value)}
    return {
        "classes": [(kind.__module__, kind.__qualname__) for kind in type(error).__mro__],
        "name": type(error).__name__,
        "str": str(error),
        "repr": repr(error),
        "args": tuple(arg if _is_storable(arg) else str(arg) for arg in error.args),
        "attributes": stored,
        "objects": {name: _read_numbers(value) for name, value in attributes.items() if name not in stored},
        "members": list(map(describe_error, error.exceptions)) if isinstance(error, ExceptionGroup) else [],
    }


def _walk_subclasses(kind: type[Exception]) -> Iterator[type[Exception]]:
    for subclass in reversed(kind.__subclasses__()):
        yield subclass
        yield from _walk_subclasses(subclass)


def _find_class(paths: list[tuple[str, str]]) -> type[Exception]:
    """The first of an error's classes that this process has loaded. Nothing is imported by a stored name."""
    for module, name in paths:
        if "<locals>" in name:  # The job has just defined it again, so the newest is the one that it catches.
            for subclass in _walk_subclasses(Exception):
                if (subclass.__module__, subclass.__qualname__) == (module, name):
                    return subclass
        with suppress(KeyError, AttributeError):
            kind: Any = reduce(getattr, name.split("."), sys.modules[module])
            if isinstance(kind, type) and issubclass(kind, Exception):
                return kind
    return Exception


def _refuse_read(label: str) -> NoReturn:
    raise InvalidPayload(f"{label} could not be stored when the job waited. {_ADVICE}")


class _PartialObject:
    def __init__(self, label: str, numbers: dict[str, Any]) -> None:
        vars(self).update(numbers, _label=label)

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):
            raise AttributeError(name)
        _refuse_read(f"{self._label}.{name}")

    def _refuse(self, *args: Any) -> NoReturn:
        _refuse_read(self._label)

    __bool__ = __eq__ = __getitem__ = __iter__ = __str__ = _refuse


def rebuild_error(described: dict[str, Any]) -> Exception:
    name, base = described["name"], _find_class(described["classes"])
    objects = {key: _PartialObject(f"{name}.{key}", numbers) for key, numbers in described["objects"].items()}
    namespace = (
        described["attributes"]
        | objects
        | {
            "__module__": base.__module__,
            "__str__": lambda _: described["str"],
            "__repr__": lambda _: described["repr"],
        }
    )
    arguments: tuple[Any, ...] = ()
    if described["members"]:
        arguments = described["attributes"]["message"], list(map(rebuild_error, described["members"]))
    elif hasattr(base, "from_exception_data"):  # Pydantic's ValidationError. The copy has no list of errors.
        arguments = name, []
        namespace |= dict.fromkeys(
            ("errors", "error_count", "json"), lambda *_, **__: _refuse_read(f"{name}'s details")
        )
    try:
        kind: Any = type(name, (base,), namespace)
        error: Exception = kind.__new__(kind, *arguments)
    except TypeError:
        raise ReplayError(f"The {name} from before the job's wait can't be raised again. {_ADVICE}") from None
    error.args = described["args"]
    return error
