"""The database's clock, in epoch seconds. Leases and timers use no other, so machines may disagree."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import Any

from django.conf import settings
from django.db.models import Expression, FloatField

offset = 0.0  # Only `taskevents.testing` moves this.

# Django's Now() follows the session's time zone on MySQL, and is UTC on SQLite whatever USE_TZ says.
_NOW = {
    "postgresql": "EXTRACT(EPOCH FROM statement_timestamp())::float8",
    "mysql": "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) / 1e6",
    "sqlite": "(julianday('now') - 2440587.5) * 86400.0",
}


class Clock(Expression):
    output_field = FloatField()

    def as_sql(self, compiler: Any, connection: Any) -> tuple[str, Any]:
        return f"({_NOW[connection.vendor]} + {float(offset)})", ()


def as_datetime(epoch: float) -> datetime:
    """In the form that the site's DateTimeFields take."""
    return datetime.fromtimestamp(epoch, UTC if settings.USE_TZ else None)


def as_iso(epoch: float) -> str:
    return datetime.fromtimestamp(epoch, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"
