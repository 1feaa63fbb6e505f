"""Columns for users' own text. An older MySQL or MariaDB database defaults to a charset without emoji."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from django.db import models

if TYPE_CHECKING:
    _CharField = models.CharField[str, str]
    _TextField = models.TextField[str | None, Any]
else:
    _CharField = models.CharField
    _TextField = models.TextField


def _full_unicode(db_type: str | None, connection: Any) -> str | None:
    return f"{db_type} CHARACTER SET utf8mb4" if connection.vendor == "mysql" else db_type


class NameField(_CharField):
    def db_type(self, connection: Any) -> str | None:
        return _full_unicode(super().db_type(connection), connection)


class ProseField(_TextField):
    def db_type(self, connection: Any) -> str | None:
        return _full_unicode(super().db_type(connection), connection)


class ExactField(_CharField):
    """Text that compares exactly on every database.

    On MySQL and MariaDB it is stored as UTF-8 bytes. `utf8mb4_bin` ignores trailing spaces, and the binary
    collations that don't raise error 1267 when they are compared with a site's `utf8mb4_bin` column.
    """

    def db_type(self, connection: Any) -> str | None:
        assert self.max_length
        return (
            f"varbinary({4 * self.max_length})"
            if connection.vendor == "mysql"
            else super().db_type(connection)
        )

    def from_db_value(self, value: str | bytes | None, expression: Any, connection: Any) -> str | None:
        return value.decode() if isinstance(value, bytes) else value
