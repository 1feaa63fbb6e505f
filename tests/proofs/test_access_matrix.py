"""Every way in, against every kind of caller, on a task with a marker in each private place."""

import json
import uuid
from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace

import pytest
from django.contrib import admin
from django.contrib.auth.models import Permission
from django.db import transaction
from django.template import RequestContext, Template
from django.test import Client, RequestFactory
from django.urls import reverse

import taskevents
from taskevents import access, tokens, urls
from taskevents.models import Event, Prompt, Saved, Task
from taskevents.testing import hold_jobs, run_jobs
from tests.live.viewers import View, stream
from tests.proofs.markers import PRIVATE, SHOWN, keep_secrets
from tests.support.waiting import wait_for

STAFF = {
    "staff": [],
    "viewing staff": ["view_task"],
    "changing staff": ["change_task"],
    "operator": ["view_task", "change_task"],
    "diagnostician": ["view_task", "view_diagnostics"],
    "deleting staff": ["view_task", "delete_task"],
    "assigned staff": ["view_task"],
    "staff with all but view_task": ["change_task", "delete_task", "view_diagnostics"],
}
SEE_IN_ADMIN = {"superuser", *(name for name, permissions in STAFF.items() if "view_task" in permissions)}
SEE_AS_USERS = SEE_IN_ADMIN | {"owner", "assignee"}
SEE = SEE_AS_USERS | {"token"}
SIGNED_IN = SEE_AS_USERS | {"stranger", *STAFF}

# For each URL's name: its method, and the callers that it serves. A POST sends `body_for`.
API = {
    "list": ("GET", SEE_AS_USERS),
    "poll": ("POST", SEE),
    "ticket": ("POST", SIGNED_IN),
    "socket": ("GET", set()),
    "snapshot": ("GET", SEE),
    "rights": ("GET", SEE),
    "events": ("GET", SEE),
    "stream": ("GET", SEE),
    "cancel": ("POST", {"owner", "operator", "superuser"}),
    "answer": ("POST", {"assignee", "assigned staff"}),
    **{f"worker-{action}": ("POST", {"worker token"}) for action in ("claim", "report", "renew", "finish")},
}

# For each of the admin's URLs: who may GET it, and who changes something with a POST.
OPERATORS = {"operator", "superuser"}
ADMIN = {
    "changelist": (SEE_IN_ADMIN, OPERATORS),
    **dict.fromkeys(("dashboard", "cells", "change", "export", "gaps", "history"), (SEE_IN_ADMIN, set())),
    **dict.fromkeys(("cancel", "force_cancel", "again"), (OPERATORS, OPERATORS)),
    "answer": ({"assigned staff"},) * 2,
    "delete": ({"deleting staff", "superuser"},) * 2,
    "add": (set(), set()),
}


class OwnersOnly(access.Policy):
    def visible(self, user, tasks):
        return tasks.filter(owner=user.pk)


@dataclass
class Caller:
    user: object = None
    token: str = ""  # Offered in every place that takes a credential.

    @cached_property
    def client(self):
        client = Client(headers={"Authorization": f"Bearer {self.token}"} if self.token else {})
        if self.user:
            client.force_login(self.user)
        return client


@pytest.fixture
def world(db, django_user_model, user, stranger):
    def person(name, permissions=(), **flags):
        made = django_user_model.objects.create_user(name, **flags)
        made.user_permissions.set(
            Permission.objects.filter(content_type__app_label="taskevents", codename__in=permissions)
        )
        return Caller(made)

    staff = {name: person(name, permissions, is_staff=True) for name, permissions in STAFF.items()}
    assignee = person("assignee")
    asked = [assignee.user.pk, staff["assigned staff"].user.pk]
    with hold_jobs():
        task = keep_secrets.using(owner=user).enqueue(PRIVATE["argument"], asked)
    wait_for(lambda: run_jobs(raise_errors=False) and taskevents.snapshot(task).state["status"] == "waiting")
    stored = [
        *Saved.objects.values_list("value", flat=True),
        *Event.objects.values_list("diagnostics", flat=True),
    ]
    assert all(marker in str(stored) for marker in PRIVATE.values())
    other = taskevents.create("other", owner=stranger)
    callers = {
        "anonymous": Caller(),
        "stranger": Caller(stranger),
        "owner": Caller(user),
        "assignee": assignee,
        "superuser": person("root", is_staff=True, is_superuser=True),
        "inactive superuser": person("former", is_staff=True, is_superuser=True, is_active=False),
        **staff,
        "token": Caller(token=taskevents.token(task)),
        "expired token": Caller(token=tokens.sign("token", task.id.hex, -1)),
        "altered token": Caller(token=taskevents.token(task)[:-4] + "AAAA"),
        "other task's token": Caller(token=taskevents.token(other)),
        "worker token": Caller(token=taskevents.worker_token(task)),
        "expired worker token": Caller(token=tokens.sign("worker", task.id.hex, -1)),
        "other task's worker token": Caller(token=taskevents.worker_token(other)),
        "expired ticket": Caller(token=tokens.sign("ticket", str(user.pk), -1)),
    }
    return SimpleNamespace(task=task, callers=callers, diagnosed=set())


def end(task):
    with hold_jobs():
        taskevents.cancel(task)


def shows_the_task(text):
    assert not [marker for marker in PRIVATE.values() if marker in text]
    return SHOWN in text


def body_for(name, task_id, caller):
    return {
        "poll": {"tasks": {str(task_id): {"after": 0, "token": caller.token}}},
        "answer": {"prompt": "send", "value": True},
        "worker-report": {"run": "one", "after": 0, "calls": []},
        "worker-finish": {"run": "one", "after": 0, "outcome": "completed"},
    }.get(name, {"run": "one"})


def call(name, task_id, caller, query=""):
    (pattern,) = (pattern for pattern in urls.urlpatterns if pattern.name == name)
    url = reverse(f"taskevents:{name}", args=[task_id] if pattern.pattern.converters else [])
    body = json.dumps(body_for(name, task_id, caller))
    return undone(caller, API[name][0], f"{url}?token={caller.token}{query}", body, "application/json")


def undone(caller, *request):
    """The response, and whether the request changed any task. The change is undone."""
    client = caller.client
    with transaction.atomic():
        before = set(Task.objects.values_list("pk", "head"))
        response = client.generic(*request)
        changed = before != set(Task.objects.values_list("pk", "head"))
        transaction.set_rollback(True)
    return response, changed


def test_the_matrix_covers_every_url_and_method():
    methods = {
        pattern.name: {method.upper() for method in view.http_method_names if hasattr(view, method)}
        - {"OPTIONS"}
        for pattern in urls.urlpatterns
        for view in [pattern.callback.view_class]
    }
    assert len(methods) == len(urls.urlpatterns)
    assert methods == {name: {method} for name, (method, _) in API.items()}


@pytest.mark.every_database
def test_endpoints(world):
    served = {name: set() for name in API}
    for name in API:
        for who, caller in world.callers.items():
            response, changed = call(name, world.task.id, caller)
            shown = shows_the_task(response.serialize().decode())
            # A worker that gets a 409 has been let in, and told that this task is not its to run.
            if shown if name in ("list", "poll") else response.status_code in (200, 409):
                served[name].add(who)
            else:
                assert not changed and not shown, (name, who)
                assert response.status_code in (200, 401, 403, 404, 426), (name, who)
    assert served == {name: callers for name, (_, callers) in API.items()}


@pytest.mark.parametrize("query", ["&after=0", "&after=999", "&format=html"])
def test_other_forms_of_a_read_are_as_private(world, query):
    for name in ("events", "stream"):
        for who, caller in world.callers.items():
            response, _ = call(name, world.task.id, caller, query)
            shows_the_task(response.text)
            assert (response.status_code in (200, 410)) == (who in SEE), (name, who)


def test_a_forbidden_task_looks_like_an_unknown_one(world):
    unknown = uuid.uuid4()
    for who in ("anonymous", "stranger", "changing staff", "other task's token"):
        for name in API.keys() - {"ticket"}:
            hidden, absent = (call(name, each, world.callers[who])[0] for each in (world.task.id, unknown))
            assert hidden.status_code == absent.status_code
            assert hidden.text.replace(str(world.task.id), str(unknown)) == absent.text


def test_rights_agree_with_what_is_allowed(world):
    for who in SEE:
        rights = call("rights", world.task.id, world.callers[who])[0].json()
        assert (rights["cancel"], bool(rights["answer"])) == (
            who in API["cancel"][1],
            who in API["answer"][1],
        )


def test_template_tags(world):
    def shown_to(tag):
        for who, caller in world.callers.items():
            request = RequestFactory().get("/")
            request.user = caller.user
            context = RequestContext(request, {"task": world.task, "token": caller.token})
            html = Template("{% load taskevents %}" + tag).render(context)
            if shows_the_task(html) or str(world.task.id) in html:
                yield who

    assert set(shown_to("{% task_progress task token=token log=True %}")) == SEE
    assert set(shown_to("{% task_tray %}")) == {"owner", "assignee", "assigned staff"}


def test_frames_and_live_streams(site, socket, http, world):
    task, watching = world.task, {}
    for who, caller in world.callers.items():
        watching[who] = viewer = socket(site, caller.user)
        viewer.send("auth", ticket=caller.token)
        viewer.send("inbox")
        for after in (None, 999, 0):
            viewer.watch(task, after=after, token=caller.token)
    streams = {
        who: stream(
            http(site, world.callers[who].user), task, View(), after=0, token=world.callers[who].token
        )
        for who in SEE
    }
    for messages in streams.values():
        assert any(shows_the_task(message.data) for message in messages)
    end(task)
    for who in SEE:
        view = watching[who].views[str(task.id)]
        watching[who].until(lambda view=view: view.ended or view.errors)
        assert view.ended == (who != "assignee")  # The ending closes the prompt, and with it that right.
        remainder = "".join(message.data for message in streams[who])
        assert not any(marker in remainder for marker in PRIVATE.values())
        assert ("task.cancelled" in remainder) == view.ended
    for who, viewer in watching.items():
        viewer.sync()
        assert shows_the_task("".join(viewer.frames)) == (who in SEE), who
        assert any(heartbeat["heads"] for heartbeat in viewer.heartbeats) <= (who in SEE), who


def admin_patterns():
    patterns = admin.site.get_model_admin(Task).get_urls()
    return {pattern.name.removeprefix("taskevents_task_"): pattern for pattern in patterns if pattern.name}


def admin_views(world):
    """Each view's name, while the task is in a state that the view has a use for."""
    for_ended = {"dashboard", "again"}
    yield from sorted(ADMIN.keys() - for_ended)
    end(world.task)
    yield from sorted(for_ended)


def use_admin(world, name, who):
    """Whether a GET shows the task, and whether a POST changes anything."""
    task, caller = world.task, world.callers[who]
    args = [task.id, Prompt.objects.get().id][: len(admin_patterns()[name].pattern.converters)]
    query = {"cells": f"?id={task.id}", "change": "?unfold=on"}.get(name, "")
    query += f"{'&' if query else '?'}token={caller.token}" if caller.token else ""
    url = reverse(f"admin:taskevents_task_{name}", args=args) + query
    form = f"reason=Why&value=true&post=yes&action=cancel_selected&_selected_action={task.id}"
    got, changed_by_get = undone(caller, "GET", url)
    posted, changed = undone(caller, "POST", url, form, "application/x-www-form-urlencoded")
    assert not changed_by_get
    text = got.getvalue().decode()
    found = {place for place, marker in PRIVATE.items() if marker in text + posted.getvalue().decode()}
    assert found <= ({"log", "traceback"} if who in ("diagnostician", "superuser") else set()), (name, who)
    world.diagnosed |= found
    # A list serves any staff, but only with their own tasks.
    listed = name in ("changelist", "dashboard", "cells")
    return task.name in text or SHOWN in text or (got.status_code == 200 and not listed), changed


def test_admin_views(world):
    assert admin_patterns().keys() == ADMIN.keys()
    callers = world.callers
    served = {}
    for name in admin_views(world):
        outcomes = {who: use_admin(world, name, who) for who in callers}
        served[name] = tuple({who for who in callers if outcomes[who][index]} for index in (0, 1))
    assert served == ADMIN
    assert world.diagnosed == {"log", "traceback"}


def test_the_admin_hides_what_the_policy_hides_even_from_a_superuser(world, settings):
    settings.TASKEVENTS = {"POLICY": f"{__name__}.OwnersOnly"}
    assert [name for name in admin_views(world) if any(use_admin(world, name, "superuser"))] == []
    assert not world.diagnosed


def test_searching_the_timeline_gives_no_diagnostics_away(world):
    def timeline(who, **query):
        url = reverse("admin:taskevents_task_change", args=[world.task.id])
        return world.callers[who].client.get(url, query).text

    for seq in range(1, taskevents.snapshot(world.task).seq + 1):
        assert shows_the_task(timeline("operator", seq=seq))
    assert shows_the_task(timeline("operator", errors="on"))
    for marker in (PRIVATE["log"], PRIVATE["traceback"]):
        for who, finds in (("operator", False), ("diagnostician", True)):
            right, wrong = (
                timeline(who, q=guess).count('class="te-seq"') for guess in (marker, "private-nothing")
            )
            assert (right > wrong) == finds
