class Replica:
    """Only what the site itself must read back at once is read from the primary."""

    def db_for_read(self, model, **hints):
        return "default" if model._meta.app_label in ("sessions", "django_tasks_database") else "replica"

    def db_for_write(self, model, **hints):
        return "default"

    def allow_relation(self, first, second, **hints):
        return True

    def allow_migrate(self, db, app_label, **hints):
        return db == "default"


class Apart:
    """Tasks on an alias of their own, with no relation allowed between the two."""

    def db_for_write(self, model, **hints):
        return "events" if model._meta.app_label == "taskevents" else "default"

    db_for_read = db_for_write

    def allow_migrate(self, db, app_label, **hints):
        return (db == "events") == (app_label == "taskevents")
