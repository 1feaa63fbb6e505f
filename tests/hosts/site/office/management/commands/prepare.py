import json

from django.conf import settings
from django.core.management import BaseCommand, call_command
from office.models import Member
from rest_framework.authtoken.models import Token

import taskevents


class Command(BaseCommand):
    help = "Deploy the site, and print its members' API tokens."

    def handle(self, **options):
        assert taskevents.__file__.startswith(str(settings.BASE_DIR.parent)), "This is not the wheel's copy."
        call_command("makemigrations", "office", verbosity=0)
        call_command("makemigrations", "taskevents", check_changes=True, verbosity=0)
        for alias in (aliases := [alias for alias in settings.DATABASES if alias != "replica"]):
            call_command("migrate", database=alias, verbosity=0)
        call_command("collectstatic", interactive=False, verbosity=0)
        call_command("check", deploy=True, tags=["taskevents"], databases=aliases, fail_level="WARNING")
        tokens = {}
        for name, organisation in {"ada": "acme", "colleague": "acme", "stranger": "other"}.items():
            member = Member(email=f"{name}@example.test", organisation=organisation)
            member.is_superuser = name == "ada"
            member.set_password("password")
            member.save()
            tokens[name] = Token.objects.create(user=member).key
        self.stdout.write(json.dumps(tokens))
