"""The endpoints for workers with no database access."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any
from uuid import UUID

from django.http import HttpResponse
from rest_framework.exceptions import NotAuthenticated
from rest_framework.request import Request

from taskevents import access, payloads, tokens
from taskevents.api.base import PROBLEMS, Endpoint, problem, respond
from taskevents.exceptions import Busy, Superseded
from taskevents.log.locking import missing
from taskevents.worker import remote_attempts, remote_calls
from taskevents.worker.remote_attempts import OutOfOrder, Standing


class WorkerEndpoint(Endpoint):
    authentication_classes = []  # The token is the only credential, so there is no session to forge.
    problems = PROBLEMS | {
        Busy: (409, "busy"),
        OutOfOrder: (409, "out_of_order"),
    }
    action: Callable[..., Standing]

    def post(self, request: Request, task: str) -> HttpResponse:
        task_id = self.admit(request, task)
        try:
            return respond(remote_calls.call_with(type(self).action, self.body, task_id))
        except Superseded as stop:  # DRF handles only an `Exception`.
            return problem(409, "superseded", str(stop))

    def admit(self, request: Request, task: str) -> UUID:
        task_id = payloads.task_id(task)
        scheme, _, token = request.headers.get("Authorization", "").strip().partition(" ")
        if scheme.lower() != "bearer" or not tokens.read_token(token, task_id, "worker"):
            raise NotAuthenticated("Send this task's worker token, as 'Authorization: Bearer <token>'.")
        if code := tokens.check_tokens({task_id: token}, "worker")[task_id]:
            raise access.TokenExpired(access.TOKEN_EXPIRED) if code == "token_expired" else missing(task_id)
        return task_id

    def get_authenticate_header(self, request: Request) -> str:
        return "Bearer"

    def handle_exception(self, exc: Exception) -> Any:
        for kind, (status, code) in self.problems.items():
            if isinstance(exc, kind):  # Its attributes, such as `retry_after`, tell the worker what to do.
                return problem(status, code, str(exc), **vars(exc))
        return super().handle_exception(exc)


class ClaimView(WorkerEndpoint):
    action = remote_attempts.claim


class ReportView(WorkerEndpoint):
    action = remote_attempts.report


class RenewView(WorkerEndpoint):
    action = remote_attempts.renew


class FinishView(WorkerEndpoint):
    action = remote_attempts.finish
