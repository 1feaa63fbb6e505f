"""How things stand now, what needs attention, and how the tasks that ended lately fared."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from datetime import UTC
from functools import partial
from typing import Any

from django.contrib.admin import AdminSite
from django.db.models import QuerySet
from django.db.models.functions import Trunc
from django.utils.http import urlencode
from django.utils.translation import gettext as _

from taskevents.admin import filters, pages, words
from taskevents.clock import as_datetime
from taskevents.log import health
from taskevents.models import Status, Task

_BUSY = 2000  # With more endings a day than this, the page opens on the last hour.
_NAMES = 50
_NOW = (Status.RUNNING, Status.WAITING, Status.PENDING)
_BARS = {"hour": ("minute", 120), "day": ("hour", 3600), "week": ("hour", 6 * 3600)}

Link = Callable[..., str]


def context(site: AdminSite, tasks: QuerySet[Task], query: Mapping[str, Any]) -> dict[str, Any]:
    health.settle_some()
    if (period := query.get("period", "").strip().lower()) not in filters.PERIODS:
        period = (
            "hour"
            if pages.count_up_to(tasks.filter(ended_at__gte=filters.since("day")), _BUSY) == _BUSY
            else "day"
        )
    named = {"name": name} if (name := query.get("name", "").replace("\0", "")) else {}
    tasks, link = tasks.filter(**named), partial(pages.url, site, "changelist", **named)
    ended = tasks.filter(ended_at__gte=filters.since(period))
    bars = _bars(ended, period)
    failed = words.number(sum(bar["failed"] for bar in bars.values()))
    return {
        "title": _("Dashboard"),
        "original": _("Dashboard"),
        "name": name,
        "period": period,
        "period_label": filters.PERIODS[period][1],
        "periods": [
            (key, label, f"?{urlencode(named | {'period': key})}")
            for key, (_s, label) in filters.PERIODS.items()
        ],
        "tiles": [
            *(
                (s, s.label, _count(tasks.filter(health.with_status(s.value))), link(status=s.value))
                for s in _NOW
            ),
            ("failed", Status.FAILED.label, failed, link(status="failed", ended=period)),
        ],
        "concerns": _concerns(tasks, link),
        "charts": _charts(bars, period, link),
        "names": _by_name(ended, period, link),
        "live": pages.live(every=10 if period != "week" else 60),
    }


def _count(tasks: QuerySet[Task]) -> str:
    count = pages.count_up_to(tasks, pages.MOST_COUNTED + 1)
    return words.number(count) if count <= pages.MOST_COUNTED else f"{words.number(pages.MOST_COUNTED)}+"


def _concerns(tasks: QuerySet[Task], link: Link) -> list[tuple[str, Any, str, str, str]]:
    advice = {
        "gaps": _("Rows were deleted from these logs, and not by pruning."),
        "faulty": _("The audit found that these logs break a guarantee."),
        "silent": _("The lease has run out. Unless it is renewed now, the attempt is lost."),
        "unclaimed": _("Queued for over five minutes. Is a worker listening on the queue?"),
        "unanswered": _("A question has been open for over an hour."),
        "unpushed": _("In the last hour, viewers had to wait for a timer. Check the channel layer."),
    }
    counts = {key: _count(tasks.filter(condition())) for key, condition in health.CONCERNS.items()}
    return [
        (
            "failed" if key in ("gaps", "faulty") else "waiting",
            filters.CONCERNS[key],
            count,
            advice[key],
            link(attention=key),
        )
        for key, count in counts.items()
        if count != "0"
    ]


def _bars(ended: QuerySet[Task], period: str) -> dict[int, Any]:
    """Sums for each stretch of the period, by its start. In UTC, MySQL needs no time zone tables."""
    unit, step = _BARS[period]
    now, sums = int(health.now()), defaultdict[int, Any](Counter)
    for row in health.outcomes(ended.annotate(moment=Trunc("ended_at", unit, tzinfo=UTC)), "moment"):
        seconds = {span: row[span].total_seconds() for span in ("wait", "run") if row[span]}
        counts = {key: row[key] for key in ("total", "failed", "started")}
        sums[min(int(row["moment"].timestamp()), now) // step * step].update(counts | seconds)
    first = min([(now - filters.PERIODS[period][0]) // step * step, *sums])
    return {start: sums[start] for start in range(first, now + 1, step)}


def _charts(bars: dict[int, Any], period: str, link: Link) -> list[dict[str, Any]]:
    step, whole = _BARS[period][1], Counter[str]()
    for sums in bars.values():
        whole.update(sums)
    clock = "%m-%d %H:%M" if period == "week" else "%H:%M"
    times = {start: words.local(start).strftime(clock) for start in bars}
    earliest = filters.since(period)
    stretches = {
        start: urlencode(
            {
                "ended_at__gte": str(max(as_datetime(start), earliest)),
                "ended_at__lt": str(as_datetime(start + step)),
            }
        )
        for start, sums in bars.items()
        if sums
    }

    def chart(title: str, tone: str, key: str, **only: str) -> dict[str, Any]:
        def value(sums: Any) -> Any:
            return sums[key] / (sums["started"] or 1) if is_time else sums[key]

        is_time = key in ("wait", "run")
        spell = words.duration if is_time else words.number
        top, address = max(map(value, bars.values())), link(ended=period, **only)
        columns = [
            {
                "x": words.percent((index + 0.12) / len(bars)),
                "y": words.percent(1 - (height := max(value(sums) / top, 0.02))),
                "height": words.percent(height),
                "title": f"{times[start]} · {spell(value(sums))}",
                "link": f"{address}&{stretches[start]}",
            }
            for index, (start, sums) in enumerate(bars.items())
            if value(sums) > 0
        ]
        axis = [times[start] for start in (min(bars), list(bars)[len(bars) // 2], max(bars))]
        figure = "" if is_time and not whole["started"] else spell(value(whole))
        look = {"title": title, "tone": tone, "width": words.percent(0.76 / len(bars)), "axis": axis}
        return look | {
            "figure": figure,
            "link": address,
            "top": spell(top) if top else "",
            "columns": columns,
        }

    return [
        chart(_("Throughput"), "running", "total"),
        chart(_("Failures"), "failed", "failed", status="failed"),
        chart(_("Mean queue wait"), "pending", "wait"),
        chart(_("Mean run time"), "completed", "run"),
    ]


def _by_name(ended: QuerySet[Task], period: str, link: Link) -> list[dict[str, Any]]:
    rows = list(health.outcomes(ended, "name").order_by("-total", "name")[:_NAMES])
    for row in rows:
        for span in ("wait", "run"):
            row[span] = max(row[span].total_seconds() / row["started"], 0) if row["started"] else 0
    tops = {
        key: max((row[key] for row in rows), default=0) or 1 for key in ("total", "failed", "wait", "run")
    }

    def cell(row: dict[str, Any], key: str, tone: str, **only: str) -> dict[str, str]:
        figure, longest = words.number(row[key]), ""
        if key in ("wait", "run"):
            figure = words.duration(row[key]) if row["started"] else ""
            longest = words.duration(row[f"longest_{key}"].total_seconds()) if row["started"] else ""
        bar = {"tone": tone, "width": words.percent(row[key] / tops[key])}
        return bar | {
            "figure": figure,
            "longest": longest,
            "link": link(name=row["name"], ended=period, **only),
        }

    return [
        {
            "name": row["name"],
            "link": f"?{urlencode({'period': period, 'name': row['name']})}",
            "cells": [
                cell(row, "total", "running"),
                cell(row, "failed", "failed", status="failed"),
                cell(row, "wait", "pending"),
                cell(row, "run", "completed"),
            ],
        }
        for row in rows
    ]
