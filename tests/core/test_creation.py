from datetime import timedelta

import pytest
from django.contrib.auth.models import AnonymousUser

import taskevents
from taskevents.models import Event, Task
from tests.core.reading import elsewhere, in_threads, state
from tests.site.models import Row

pytestmark = [pytest.mark.every_database, pytest.mark.django_db(transaction=True)]


def test_a_key_is_unique_among_unfinished_tasks_of_one_name_owner_and_scope(user):
    first = taskevents.create("import", owner=user, key="k")
    again = taskevents.create("import", owner=user, key="k")
    assert (first.is_new, again.is_new, again.id) == (True, False, first.id)
    assert taskevents.create("export", owner=user, key="k").is_new
    for other in ({"key": "K"}, {"owner": None}, {"scope": "acme"}):
        assert taskevents.create("import", **{"owner": user, "key": "k"} | other).is_new
    taskevents.cancel(first)
    assert taskevents.create("import", owner=user, key="k").is_new


def test_racing_creators_get_one_task():
    made = in_threads(*[lambda: taskevents.create("import", key="k")] * 6)
    assert sum(task.is_new for task in made) == len({task.id for task in made}) == Task.objects.count() == 1


def test_an_overdue_task_gives_up_its_key(advance):
    first = taskevents.create("import", key="k", deadline=10)
    advance(11)
    assert taskevents.create("import", key="k").id != first.id


def test_children_inherit_owner_subject_and_scope(user):
    row = Row.objects.create()
    parent = taskevents.create("parent", owner=user, subject=row, scope="acme")
    child = taskevents.create("child", parent=parent)
    assert (child.owner, child.subject, child.scope) == (user, row, "acme")
    assert set(Task.objects.visible_to(user).about(row).active()) == {parent, child}
    assert state(parent)["children"] == {"pending": 1}


def test_no_owner_does_not_mean_public(user):
    taskevents.create("work", owner=AnonymousUser())
    assert not Task.objects.visible_to(AnonymousUser()).exists()
    assert not Task.objects.visible_to(user).exists()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"name": " "}, "name can't be empty"),
        ({"name": "x" * 201}, "limit is 200"),
        ({"name": "a\0"}, "NUL"),
        ({"owner": 7}, "saved user"),
        ({"subject": Row()}, "saved model instance"),
        ({"lease": 0}, "lease must be"),
        ({"timeout": "5"}, "timeout must be"),
        ({"deadline": timedelta(seconds=-1)}, "deadline"),
        ({"max_attempts": 0}, "max_attempts"),
        ({"retries": 3}, "no option 'retries'"),
    ],
)
def test_a_bad_option_is_named(options, cause):
    with pytest.raises((taskevents.InvalidPayload, TypeError), match=cause):
        taskevents.create(**{"name": "work"} | options)
    assert not Task.objects.exists()


def test_deleting_a_user_deletes_their_tasks_and_stops_the_worker(user, task):
    with taskevents.claim(taskevents.create("work", owner=user)) as run:
        elsewhere(user.delete)
        run.emit("x")
        pytest.fail("The run went on.")
    assert list(Task.objects.all()) == [task]
    assert Event.objects.count() == 1
