"""Upgrading the test database from a recording, as `manage.py migrate` does on a user's site."""

from django.core.management import call_command
from django.db import connection
from django.db.migrations.executor import MigrationExecutor

from tests.formats import recordings

INITIAL_MIGRATION = ("taskevents", "0001_initial")


def upgrade_tables(tables):
    """Insert `tables` at migration 0001 and migrate. The schema ends at the latest migration in any case."""
    try:
        _drop_schema()
        MigrationExecutor(connection).migrate([INITIAL_MIGRATION])
        recordings.insert_tables(tables)
        call_command("migrate", "taskevents", verbosity=0)
    except BaseException:
        connection.close()
        _drop_schema()
        call_command("migrate", "taskevents", verbosity=0)
        raise


def _drop_schema():
    """Unlike migrating backwards, this works after a partial migration and with irreversible ones."""
    with connection.cursor() as cursor:
        for table in recordings.list_app_tables():
            cursor.execute(f"DROP TABLE {table}")
        cursor.execute("DELETE FROM django_migrations WHERE app = 'taskevents'")
