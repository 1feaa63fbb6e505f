"""The list of tasks. It never counts the whole table."""

from __future__ import annotations

from django.contrib.admin.options import IncorrectLookupParameters
from django.contrib.admin.views.main import PAGE_VAR, ChangeList
from django.http import HttpRequest

from taskevents.admin import cells, pages
from taskevents.models import ACTIVE

_COUNTED_AHEAD = 1000
_LAST_PAGE = 10**6


class TaskList(ChangeList):
    def get_results(self, request: HttpRequest) -> None:
        if not 1 <= self.page_num <= _LAST_PAGE:
            raise IncorrectLookupParameters(self.page_num)
        start = (self.page_num - 1) * self.list_per_page
        end, most = start + self.list_per_page, start + _COUNTED_AHEAD
        self.result_count = pages.count_up_to(self.queryset, most + 1)
        self.result_list = cells.settled(self.queryset[start:end]) if self.result_count > start else []
        for task, row in zip(self.result_list, cells.of(self.result_list).values(), strict=True):
            task.cells = row
        self.full_result_count = self.result_count  # Or the search box would show it as if it were exact.
        self.show_full_result_count = self.can_show_all = self.multi_page = False
        self.show_admin_actions = True

        self.first, self.last = start + 1, start + len(self.result_list)
        self.more_than = most if self.result_count > most else None
        self.previous_page = self.get_query_string({PAGE_VAR: self.page_num - 1}) if start else ""
        self.next_page = (
            self.get_query_string({PAGE_VAR: self.page_num + 1}) if self.result_count > end else ""
        )
        unfinished = [task.id for task in self.result_list if task.status in ACTIVE]
        self.live = pages.live(pages.url(self.model_admin.admin_site, "cells", id=unfinished))

    def conditions(self) -> list[tuple[str, str]]:
        """Those that a link brought and no filter shows, each with the address that drops it."""
        shown = {name for spec in self.filter_specs for name in spec.expected_parameters()}
        return [
            (
                f"{name.replace('__gte', ' ≥').replace('__lt', ' <')} {values[-1]}",
                self.get_query_string(remove=[name]),
            )
            for name, values in self.get_filters_params().items()
            if name not in shown
        ]
