"""Digests of a call's inputs, by which a later attempt checks that a stored result belongs to its call.

The digests are stored, so a change to what they cover would fail the tasks that are waiting during a deploy.
"""

import dataclasses
import inspect
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from enum import Enum
from functools import partial
from numbers import Number
from pathlib import PurePath
from types import FunctionType, MethodType, NoneType
from typing import Any
from uuid import UUID

from django.db.models import Model

from taskevents.payloads import MAX_DEPTH, digest

_SCALARS = (NoneType, bool, Number, UUID, date, time, timedelta, PurePath, range, Enum)
_OPAQUE = "object"
_MUTATORS = frozenset({"add", "append", "extend", "pop", "setdefault", "update"})


def fingerprint_value(value: Any) -> str:
    """The same in every process, in any order of a set or a dict. Objects that are not data all match."""
    return digest(_describe_value(value, 0, {}))


def fingerprint_call(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[str | None, dict[str, str]]:
    """The function's name, if it has one, and a digest of each of its inputs, by a label for messages."""
    while isinstance(function, partial):
        args, kwargs = function.args + args, function.keywords | kwargs
        function = function.func
    inputs = {f"argument {number}": value for number, value in enumerate(args, 1)}
    inputs |= {f"argument {name}": value for name, value in kwargs.items()} | _get_captured_values(function)
    return getattr(function, "__name__", None), {
        label: fingerprint_value(value) for label, value in inputs.items()
    }


def _get_captured_values(function: Callable[..., Any]) -> dict[str, Any]:
    """The inputs that are not arguments: a method's model instance, or the variables of a lambda."""
    if isinstance(function, MethodType):
        return {"self": function.__self__} if issubclass(type(function.__self__), Model) else {}
    if not isinstance(function, FunctionType) or function.__name__ != "<lambda>":
        return {}
    values = {f"default {number}": value for number, value in enumerate(function.__defaults__ or (), 1)}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The variable is not assigned yet.
            values[f"variable {name}"] = cell.cell_contents
    if _MUTATORS.intersection(function.__code__.co_names):  # A container that it fills is an output.
        return {
            label: value for label, value in values.items() if not issubclass(type(value), list | set | dict)
        }
    return values


def _describe_value(value: Any, depth: int, visited: dict[int, tuple[Any, str]]) -> str:
    """Unambiguous ASCII text. That of a long container is a digest, so shared references stay linear."""
    kind = type(value)  # `isinstance` would evaluate a lazy object.
    if issubclass(kind, str):
        return ascii(value if kind is str else str.__str__(value))
    if kind is not dict and kind is not list and (scalar := _describe_scalar(value)):
        return scalar
    # `visited` ends cycles. It holds `value`, so that no id is reused.
    if id(value) in visited:
        return visited[id(value)][1]
    if depth == MAX_DEPTH:
        return _OPAQUE
    visited[id(value)] = value, _OPAQUE
    text = _describe_members(value, lambda member: _describe_value(member, depth + 1, visited))
    visited[id(value)] = value, (text := text if len(text) < 200 else digest(text))
    return text


def _describe_scalar(value: Any) -> str | None:
    kind = type(value)
    if issubclass(kind, int) and kind is not bool:
        return hex(value)
    if issubclass(kind, bytes | bytearray):
        return f"bytes({value.hex()})"
    if issubclass(kind, _SCALARS):
        return f"{kind.__name__!a}({str(value)!a})"
    if issubclass(kind, Model):
        return f"{value._meta.label_lower!a}({None if value._state.adding else str(value.pk)!a})"
    if kind is FunctionType or issubclass(kind, type):
        return f"callable({value.__name__!a})"
    return None


def _get_fields(value: Any) -> dict[str, Any] | None:
    """Of a dataclass or a Pydantic model, without the times and ids that are made anew for each instance."""
    kind = type(value)
    if dataclasses.is_dataclass(kind):
        return {
            field.name: member
            for field in dataclasses.fields(kind)
            if field.compare and not field.name.startswith("_")
            for member in [getattr(value, field.name, None)]
            if field.default_factory is dataclasses.MISSING or not isinstance(member, datetime | UUID)
        }
    if inspect.getattr_static(kind, "model_fields_set", None):
        fields = {name: getattr(value, name) for name in value.model_fields_set}
        # LangGraph gives each message a random id.
        if (
            isinstance(fields.get("id"), str)
            and "id" in kind.model_fields
            and not kind.model_fields["id"].is_required()
        ):
            del fields["id"]
        return fields
    return None


def _describe_members(value: Any, describe: Callable[[Any], str]) -> str:
    if type(value) not in (dict, list) and (fields := _get_fields(value)) is not None:
        value = fields
    kind = type(value)
    if issubclass(kind, (dict, frozendict)):
        return (
            f"dict({','.join(sorted([f'{describe(key)}:{describe(item)}' for key, item in value.items()]))})"
        )
    if issubclass(kind, (list, tuple)):
        return f"{'list' if issubclass(kind, list) else 'tuple'}({','.join(map(describe, value))})"
    if issubclass(kind, (set, frozenset)):
        return f"set({','.join(sorted(map(describe, value)))})"
    return _OPAQUE
