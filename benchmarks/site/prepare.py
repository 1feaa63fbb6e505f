"""Makes the tables, and the two users."""

import django
from django.contrib.auth import get_user_model
from django.core.management import call_command

if __name__ == "__main__":
    django.setup()
    call_command("migrate", run_syncdb=True, verbosity=0)
    get_user_model().objects.create_user("owner")
    get_user_model().objects.create_superuser("operator")
