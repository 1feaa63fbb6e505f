from django.core.management import BaseCommand, call_command
from office.models import Member

from taskevents.models import Event, Task, database


class Command(BaseCommand):
    help = "Run the operator's commands, then delete the member who owns every task."

    def add_arguments(self, parser):
        parser.add_argument("task")

    def handle(self, task, **options):
        for arguments in (["tail", task], ["sweep"], ["audit"], ["prune", "--older-than=1s"]):
            call_command("taskevents", *arguments)
        Member.objects.using("default").get(email="ada@example.test").delete()
        self.stdout.write(f"Left: {[model.objects.using(database()).count() for model in (Task, Event)]}")
