"""The list, the dashboard and an object's own page."""

from datetime import timedelta

import pytest
from django.db import connection
from django.db.models import F
from django.test.utils import CaptureQueriesContext

import taskevents
from taskevents import testing
from taskevents.admin import TaskAdmin, dashboard, listing
from taskevents.models import Task
from tests.admin import jobs
from tests.admin.pages import LIST, finished, ids, link, listed, lose, parsed, story, texts, timeline
from tests.site.models import Row

pytestmark = pytest.mark.django_db
DASHBOARD = f"{LIST}dashboard/"


def backdate(task, **age):
    moved = {column: F(column) - timedelta(**age) for column in ("created_at", "started_at", "ended_at")}
    Task.objects.filter(pk=task.pk).update(**moved)
    return task


@pytest.mark.every_database
def test_search_finds_a_task_however_it_was_pasted(get, user):
    user.email = "alice@example.test"
    user.save()
    task = taskevents.create("Import customers", key="march/7", owner=user)
    taskevents.create("export")
    for typed in (
        f" {task.id}\r\n".upper(),
        task.id.hex,
        task.id.urn,
        f"{{{task.id}}}",
        f"UUID('{task.id}')",
        f"https://example.test{timeline(task)}",
        str(task),
        task.id.hex[:8].upper(),
        str(task.id)[:15],
        "march/7",
        "CUSTOM",
        "Alice",
        "ALICE@example.test",
    ):
        assert listed(get(LIST, q=typed)) == ids(task), typed
    for typed in ("nothing", "%", "' OR 1=1 --", "🙂"):
        assert listed(get(LIST, q=typed)) == [], typed


@pytest.mark.every_database
def test_filters(get):
    old = backdate(finished("old"), days=9)
    failed, holed, queued = finished(failure="No."), finished(events=2), taskevents.create("export")
    lose(holed, 3)
    assert listed(get(LIST)) == ids(queued, holed, failed, old)
    assert listed(get(LIST, status=" Failed")) == ids(failed)
    assert listed(get(LIST, name="export")) == ids(queued)
    assert listed(get(LIST, attention="gaps")) == ids(holed)
    assert listed(get(LIST, ended="week")) == ids(holed, failed)
    assert listed(get(LIST + link(get(LIST), "Past 7 days"))) == ids(queued, holed, failed)
    assert {"export", "import", "old"} <= set(texts(get(LIST), "#changelist-filter a"))


@pytest.mark.parametrize(
    "query", ["status=lost", "name=%00", "p=0", f"p={10**30}", "parent=x", "attention=x"]
)
def test_a_bad_filter_gets_the_admins_usual_answer(admin_client, query):
    assert admin_client.get(f"{LIST}?{query}")["Location"].endswith("?e=1")


def test_paging_goes_beyond_what_is_counted(get, monkeypatch):
    monkeypatch.setattr(TaskAdmin, "list_per_page", 2)
    monkeypatch.setattr(listing, "_COUNTED_AHEAD", 3)
    tasks = [backdate(taskevents.create("import"), seconds=age) for age in range(7)]
    shown, counts, query = [], [], ""
    while query is not None:
        page = get(LIST + query)
        shown, counts, query = (
            shown + listed(page),
            counts + texts(page, ".te-pager span"),
            link(page, "Next page"),
        )
    assert shown == ids(*tasks)
    assert counts == ["1 to 2 of more than 3", "3 to 4 of more than 5", "5 to 6 of 7", "7 to 7 of 7"]


@pytest.mark.every_database
def test_every_number_on_the_dashboard_links_to_that_many_tasks(get, user):
    for hours in (0, 0, 3, 30):
        backdate(finished("import"), hours=hours)
        backdate(finished("export & more", failure="No."), hours=hours)
    lose(holed := finished(events=1), 3)
    get(timeline(holed))
    jobs.asks.using(owner=user).enqueue("Go?")
    testing.run_jobs()
    taskevents.create("untaken")
    with testing.move_clock(3700), taskevents.claim(taskevents.create("busy").id):
        taskevents.create("just queued")
        page = get(DASHBOARD)
        assert texts(page, ".te-tiles b") == ["1", "1", "2", "3"]
        assert texts(page, ".te-concern strong") == ["Has gaps", "No worker has taken it", "Answer overdue"]
        assert texts(page, ".te-chart h2 a")[:2] == ["7", "3"]
        numbers = [(a["href"], a.b.get_text()) for a in page.select(".te-tiles a, .te-concern")]
        numbers += [(a["href"], a.get_text()) for a in page.select(".te-names td:nth-child(-n+3) a")]
        for chart in page.select(".te-chart")[:2]:
            numbers += [(a["href"], a.get_text().split()[-1]) for a in chart.select("a")]
        assert len(numbers) >= 17
        for address, number in numbers:
            assert len(listed(get(address))) == int(number), address
        assert texts(get(DASHBOARD, period="week", name="import"), ".te-chart h2 a")[:2] == ["5", "0"]


@pytest.mark.parametrize("use_tz", [True, False])
@pytest.mark.every_database
def test_the_dashboards_times(get, settings, use_tz):
    settings.USE_TZ, settings.TIME_ZONE = use_tz, "America/New_York"
    for wait, run in ((2, 10), (4, 50)):
        Task.objects.filter(pk=finished().pk).update(
            started_at=F("ended_at") - timedelta(seconds=run),
            created_at=F("ended_at") - timedelta(seconds=run + wait),
        )
    taskevents.cancel(taskevents.create("import"))
    page = get(DASHBOARD, period="hour")
    assert texts(page, ".te-chart h2 a") == ["3", "0", "3 s", "30 s"]
    assert texts(page, ".te-names td") == ["3", "0", "3 s longest 4 s", "30 s longest 50 s"]
    assert sum(len(listed(get(a["href"]))) for a in page.select(".te-chart")[0].select("svg a")) == 3


def test_a_busy_site_opens_on_the_last_hour(get, monkeypatch):
    monkeypatch.setattr(dashboard, "_BUSY", 2)
    for expected in ("Last 24 hours", "Last hour"):
        finished()
        assert texts(get(DASHBOARD), ".te-buttons [aria-current]") == [expected]


@pytest.mark.urls("tests.admin.site")
def test_an_objects_page_shows_its_tasks(client, staff):
    row, other = Row.objects.create(), Row.objects.create()
    task = taskevents.create("import", subject=row)
    taskevents.create("child", parent=task)
    own = taskevents.create(
        "child about the row", parent=taskevents.create("other", subject=other), subject=row
    )
    staff("view_task", "change_row", "add_row")
    page = parsed(client.get(f"/office/testsite/row/{row.pk}/change/"))
    assert texts(page, ".te-subject tbody th") == [str(own), str(task)]
    assert page.select("input[name=batch]")
    assert len(listed(parsed(client.get(link(page, "All its tasks"))))) == 3
    assert not parsed(client.get("/office/testsite/row/add/")).select(".te-subject")
    staff("change_row")
    assert not parsed(client.get(f"/office/testsite/row/{row.pk}/change/")).select(".te-subject")


def test_the_number_of_queries_is_constant(admin_client, django_user_model):
    def grow(size):
        owners = [django_user_model.objects.create_user(f"user-{size}-{n}") for n in range(size)]
        task = taskevents.create(f"parent {size}", max_attempts=99, owner=owners[0])
        for owner in owners:
            finished(f"job {owner}", owner=owner, parent=task)
            taskevents.create("queued", owner=owner, parent=task)
            with pytest.raises(OSError), taskevents.claim(task.id) as run, run.step("Read"):
                run.write("text")
                run.metric(**{owner.username: 1})
                for number in range(size * 3):
                    run.log(f"Line {number}")
                raise OSError
        story(owners[0])
        return task

    def queries(task):
        counts = []
        for path in (
            DASHBOARD,
            LIST,
            f"{LIST}?q=user",
            timeline(task),
            timeline(task, "?seq=4"),
            timeline(task, "?errors_only=on"),
        ):
            with CaptureQueriesContext(connection) as captured:
                parsed(admin_client.get(path))
            counts.append(len(captured))
        return counts

    assert queries(grow(1)) == queries(grow(8))
