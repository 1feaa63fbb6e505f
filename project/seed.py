"""The rows that the demo starts with."""

from django.conf import settings
from django.contrib.auth.models import Permission, User
from django.utils.crypto import salted_hmac

import taskevents
from taskevents.models import Event, Task

ADMIN, VISITOR = "demo-admin", "demo-visitor"
GAP_TASK = "Seeded gap: events 9 to 11 were deleted on purpose"


def admin_password() -> str:
    return salted_hmac("demo admin", "", algorithm="sha256").hexdigest()[:12]


def seed() -> None:
    settings.MEDIA_ROOT.mkdir(exist_ok=True)
    admin, _ = User.objects.get_or_create(username=ADMIN, defaults={"is_staff": True, "is_superuser": True})
    if not admin.check_password(admin_password()):
        admin.set_password(admin_password())
        admin.save()
    visitor, _ = User.objects.get_or_create(username=VISITOR)
    visitor.user_permissions.add(Permission.objects.get_by_natural_key("change_task", "taskevents", "task"))
    if not Task.objects.filter(name=GAP_TASK).exists():
        _seed_gap(visitor)


def _seed_gap(owner: User) -> None:
    task = taskevents.create(GAP_TASK, owner=owner)
    with taskevents.claim(task.id) as run:
        run.log("The demo deleted three of this task's events, to show how the admin flags a gap.")
        for number in range(1, 13):
            run.log(f"Line {number} of 12")
    Event.objects.filter(task=task, seq__range=(9, 11)).delete()
