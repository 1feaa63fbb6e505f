"""The endpoints for reading, cancelling and answering a task."""

from __future__ import annotations

from typing import Any
from uuid import UUID

from django.http import HttpResponse
from django.utils.crypto import salted_hmac
from rest_framework.exceptions import PermissionDenied
from rest_framework.request import Request

from taskevents import access, payloads, tokens
from taskevents.api.base import Endpoint, problem, respond, whole_number
from taskevents.conf import options
from taskevents.exceptions import Conflict, Finished, InvalidPayload, NotFound
from taskevents.live import frames
from taskevents.log import commands, pages, prompts
from taskevents.log.cursors import Cursor
from taskevents.log.snapshots import Snapshot, snapshot
from taskevents.models import ACTIVE, ENDINGS, Assignee, Prompt, Task, database, is_signed_in

MAX_POLLED = 200


def get_token(request: Request) -> str | None:
    """A URL ends up in access logs, so `?token=` is for clients that can't set a header."""
    return request.headers.get("X-Task-Token") or request.query_params.get("token")


def admit(request: Request, task: str) -> UUID:
    return access.admit(request.user, task, get_token(request))


class SnapshotView(Endpoint):
    def get(self, request: Request, task: str) -> HttpResponse:
        return respond(snapshot(admit(request, task)).as_dict())


class RightsView(Endpoint):
    def get(self, request: Request, task: str) -> HttpResponse:
        found = access.find(request.user, task, get_token(request))
        return respond(access.rights(request.user, found))


class EventsView(Endpoint):
    def get(self, request: Request, task: str) -> HttpResponse:
        task_id = admit(request, task)
        after = Cursor.parse(request.query_params.get("after") or 0)
        page = pages.read(
            task_id, after, whole_number(request, "limit", pages.DEFAULT_EVENTS, pages.MAX_EVENTS)
        )
        if isinstance(page, Snapshot):
            detail = f"The history after {after.seq} is {page.reason}; carry on from the snapshot."
            return problem(410, "gap", detail, reason=page.reason, snapshot=page.as_dict())
        events = ",".join(page.bodies)
        return respond(f'{{"events":[{events}],"head":{page.head.seq},"more":{payloads.encode(page.more)}}}')


class PollView(Endpoint):
    changes_nothing = True

    def post(self, request: Request) -> HttpResponse:
        wanted = self.body.get("tasks")
        if not isinstance(wanted, dict) or len(wanted) > MAX_POLLED:
            raise InvalidPayload(
                f'The body must be {{"tasks": {{id: {{"after": …}}}}}}, for at most {MAX_POLLED}.'
            )
        answers: list[str] = []
        places = self.admitted_places(request.user, wanted, answers)
        page_bytes = pages.PAGE_BYTES // max(len(places), 4)
        heads = {}
        for (task_id, _), reading in pages.read_many(places, page_bytes=page_bytes).items():
            if isinstance(reading, NotFound):
                answers.append(frames.error("not_found", str(reading), task_id))
            elif isinstance(reading, Snapshot):
                answers.append(frames.snapshot(reading))
                heads[task_id] = reading.seq
            else:
                answers.append(frames.events(task_id, reading.bodies))
                heads[task_id] = reading.head.seq
        return respond(f'{{"frames":[{",".join([*answers, frames.heartbeat(0, heads)])}]}}')

    def admitted_places(self, user: Any, wanted: dict[str, Any], errors: list[str]) -> list[pages.Place]:
        places, signed_tokens = {}, {}
        for spelled, asked in wanted.items():
            try:
                task_id = payloads.task_id(spelled)
                if not isinstance(asked := asked or {}, dict):
                    raise InvalidPayload(
                        'Each task takes an object, with "after" and "token" if there are any.'
                    )
                places[task_id] = None if asked.get("after") is None else Cursor.parse(asked["after"])
            except (NotFound, InvalidPayload) as error:
                errors.append(frames.error(self.problems[type(error)][1], str(error), spelled[:60]))
                continue
            signed_tokens[task_id] = asked.get("token")
        codes = {task_id: code for task_id, code in tokens.check_tokens(signed_tokens).items() if code}
        refused = codes.keys() - access.admitted({user: codes})[user] if codes else set()
        closed_prompts = access.get_closed_prompts(user, refused)
        for task_id in refused:
            del places[task_id]
            if signed_tokens[task_id] or is_signed_in(user):
                refusal = access.describe_refusal(task_id, codes[task_id], closed_prompts.get(task_id))
                errors.append(frames.error(task=task_id, **refusal))
            else:
                errors.append(
                    frames.error("unauthenticated", "Sign in, or send a token with the task.", task_id)
                )
        return list(places.items())


class TicketView(Endpoint):
    changes_nothing = True

    def post(self, request: Request) -> HttpResponse:
        user = self.signed_in_user()
        identity = salted_hmac("taskevents.user", str(user.pk), algorithm="sha256").hexdigest()[:32]
        return respond({"ticket": tokens.ticket(user), "expires_in": options().TICKET_AGE, "user": identity})


class CancelView(Endpoint):
    def post(self, request: Request, task: str) -> HttpResponse:
        found = access.find(request.user, task)
        if not access.policy().may_cancel(request.user, found):
            raise PermissionDenied("You may not cancel this task.")
        reason = self.body.get("reason")
        commands.cancel(found, by=request.user, reason="" if reason is None else reason)
        return respond(snapshot(found).as_dict())


class AnswerView(Endpoint):
    def post(self, request: Request, task: str) -> HttpResponse:
        found = self.find_task(request.user, task)
        if not {"prompt", "value"} <= self.body.keys():
            raise InvalidPayload('The body must have a "prompt" and a "value".')
        if found.status in ENDINGS:
            raise Finished(f"Task {found.id} has already ended: it is {found.status}.")
        prompt_id = prompts.find_open(found.id, found.state["prompts"], self.body["prompt"], database())
        if not access.policy().may_answer(request.user, Prompt.objects.using(database()).get(pk=prompt_id)):
            raise PermissionDenied("This prompt is not addressed to you.")
        value = payloads.clean(self.body["value"], "value")
        prompts.check_answer(found.state["prompts"][prompt_id]["data"], value)
        commands.answer(found, prompt_id, value, by=request.user)
        current = snapshot(found)  # Read first, so that it holds nothing from after the user's right ended.
        if access.admitted({request.user: [found.id]})[request.user]:
            return respond(current.as_dict())
        closed_prompts = access.get_closed_prompts(request.user, [found.id]).get(found.id, [])
        return respond({"task": str(found.id), "prompts": closed_prompts})

    def find_task(self, user: Any, task: str) -> Task:
        """An assignee who answers too late can't see the task any more, but is told that they were late."""
        try:
            return access.find(user, task)
        except NotFound:
            assigned = Assignee.objects.using(database()).matching(user).filter(task=payloads.task_id(task))
            closed = assigned.exclude(prompt__status="open", task__status__in=ACTIVE)
            for prompt_id, name, status in closed.values_list("prompt", "prompt__name", "prompt__status"):
                if self.body.get("prompt") in (str(prompt_id), name):
                    kind = Finished if status == "open" else Conflict
                    raise kind(f"The prompt {name!r} is closed.") from None
            raise


class SocketView(Endpoint):
    """Gives the socket's path a name. A request gets here only if it was not upgraded."""

    def get(self, request: Request) -> HttpResponse:
        detail = (
            "This is a WebSocket. It needs with_taskevents() in asgi.py, and a proxy that passes Upgrade."
        )
        response = problem(426, "upgrade_required", detail)
        # A site that only polls gets here on every page view, which is nothing to warn of.
        response._has_been_logged = True  # type: ignore[attr-defined]
        return response
