"""What the server renders, without a browser."""

import re
import uuid

import pytest
from django.contrib.auth.models import AnonymousUser
from django.core.exceptions import ImproperlyConfigured
from django.core.management import call_command
from django.template import engines
from django.utils import timezone, translation
from django.utils.functional import SimpleLazyObject

import taskevents
from taskevents.fragments import TEXT_TAIL, labels, render_fragment
from taskevents.models import Assignee, Prompt

UNAVAILABLE = "This task does not exist, or you may not see it."


@pytest.fixture
def task(db, user):
    return taskevents.create("Import customers", owner=user)


@pytest.fixture
def render(rf):
    def render(tag, user=None, **context):
        request = rf.get("/") if user else None
        if request:
            request.user = user
        template = engines["django"].from_string(f"{{% load taskevents %}}{{% {tag} %}}")
        return template.render(context, request)

    return render


def with_state(task, **changes):
    snapshot = taskevents.snapshot(task.id).as_dict()
    return snapshot | {"state": snapshot["state"] | changes}


def test_the_tag_takes_a_task_or_an_id_however_spelled(render, user, task):
    for given in (task, task.id, f" {task.id.hex.upper()}\n"):
        assert f'data-task="{task.id}"' in render("task_progress task", user, task=given)
    assert ">Your import<" in render("task_progress task title='Your import'", user, task=task)


def test_forbidden_unknown_and_malformed_tasks_look_the_same(render, django_user_model, task):
    bob = django_user_model.objects.create_user("bob")
    pages = {render("task_progress task", bob, task=given) for given in (task, uuid.uuid4(), "x", "", None)}
    pages.add(render("task_progress task", AnonymousUser(), task=task))
    pages.add(render("task_progress task token='wrong'", task=task))
    (page,) = pages
    assert UNAVAILABLE in page


def test_a_former_assignee_sees_only_their_answer_in_the_active_language(render, user, admin_user):
    task = taskevents.create("Confidential name", owner=admin_user)
    prompt = Prompt.objects.create(
        task_id=task.id,
        name="pay",
        status="answered",
        value_json="true",
        answered_by=user,
        asked_at=timezone.now(),
    )
    Assignee.objects.create(task_id=task.id, prompt=prompt, user=user)
    with translation.override("de"):
        page = render("task_progress task title='Payment'", user, task=task.id.hex)
    assert '"outcome">Ihre Antwort: Freigeben.<' in page
    assert '"title">Payment<' in page
    assert f'data-task="{task.id}"' in page
    assert "Confidential name" not in page


def test_a_token_needs_no_request_and_gives_no_buttons(render, task):
    page = render("task_progress task token=token", task=task, token=taskevents.token(task))
    assert "Import customers" in page
    assert 'data-part="cancel" hidden' in page


@pytest.mark.parametrize("tag", ["task_progress task", "task_tray"])
def test_a_missing_request_is_named(render, task, tag):
    with pytest.raises(ImproperlyConfigured, match="need the request"):
        render(tag, task=task)


@pytest.mark.parametrize("tag", ["task_progress task", "task_tray"])
def test_assets_carry_the_nonce(render, user, task, tag):
    page = render(tag, user, task=task, csp_nonce=SimpleLazyObject(lambda: "abc"))
    assets = re.findall(r'<link [^>]+>|<script type="module"[^>]+>', page)
    assert assets
    assert all('nonce="abc"' in asset for asset in assets)


def test_under_manifest_storage_every_module_has_a_hashed_name(render, settings, tmp_path, user, task):
    settings.STATIC_ROOT = tmp_path
    settings.STORAGES = {
        "staticfiles": {"BACKEND": "django.contrib.staticfiles.storage.ManifestStaticFilesStorage"}
    }
    call_command("collectstatic", verbosity=0, ignore_patterns=["admin", "rest_framework"])
    names = set(re.findall(r'/static/taskevents/([^"]+)', render("task_tray", user)))
    assert {re.sub(r"\.\w{12}\.", ".HASH.", name) for name in names} == {
        f"{name}.HASH.js" for name in ("card", "client", "progress", "tray")
    } | {"progress.HASH.css"}


def test_every_label_has_a_german_one_with_the_same_placeholders():
    english = labels()
    with translation.override("de"):
        for key, german in labels().items():
            assert german != english[key]
            assert sorted(re.findall(r"{\w+}", german)) == sorted(re.findall(r"{\w+}", english[key]))


def test_the_language_is_one_that_browsers_accept(render, user, task):
    with translation.override("sr@latin"):
        assert '"language": "sr"' in render("task_progress task", user, task=task)


@pytest.mark.parametrize(
    ("attempt", "retries", "shown"), [(2, 0, ""), (1, 1, ""), (2, 1, "Attempt 2"), (4, 1, "Attempt 2")]
)
def test_only_a_retry_that_has_started_counts_as_another_attempt(task, attempt, retries, shown):
    assert f'"attempt">{shown}<' in render_fragment(with_state(task, attempt=attempt, retries=retries))


def test_an_anonymous_visitor_has_no_tray(render, task):
    assert render("task_tray", AnonymousUser()) == ""


def test_a_fragment_needs_no_database_and_survives_odd_text(task, django_assert_num_queries):
    snapshot = with_state(task, text={"output": "a\ud800\r\nb"}, result={"items": 1, "url": "//other.test/"})
    with django_assert_num_queries(0):
        html = render_fragment(snapshot)
    assert b">a?\nb<" in html.encode()
    assert "<dt>items</dt><dd>1</dd>" in html
    assert "href" not in html


def test_a_fragment_has_the_whole_text_only_at_the_end(task):
    text = {"output": "start" + "x" * TEXT_TAIL}
    assert "start" not in render_fragment(with_state(task, text=text, status="running"))
    assert text["output"] in render_fragment(with_state(task, text=text, status="completed"))


@pytest.mark.parametrize(
    ("current", "total", "shown"),
    [
        (15, 10, ">100%<"),
        (-1, 10, ">0%<"),
        ("NaN", 10, ">NaN of 10<"),
        (0.126, 2.0, ">0.13 of 2<"),
        (3, 0, ">3<"),
    ],
)
def test_odd_progress(task, current, total, shown):
    assert shown in render_fragment(
        with_state(task, progress={"current": current, "total": total, "message": ""})
    )
