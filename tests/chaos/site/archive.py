"""Triggers that copy deleted rows, so that the checker can read the log of a deleted task."""

from django.db import connection

_STATEMENTS = """
CREATE TABLE deleted_{name} (LIKE taskevents_{name}, committed_at timestamptz);
CREATE FUNCTION archive_{name}() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO deleted_{name} SELECT OLD.*, pg_xact_commit_timestamp(OLD.xmin);
    RETURN NULL;
END $$;
CREATE TRIGGER archive AFTER DELETE ON taskevents_{name} FOR EACH ROW EXECUTE FUNCTION archive_{name}();
CREATE VIEW all_{name}s AS
    SELECT *, pg_xact_commit_timestamp(xmin) AS committed_at, NULL AS deleted_at FROM taskevents_{name}
    UNION ALL SELECT *, pg_xact_commit_timestamp(xmin) FROM deleted_{name};
"""


def create_archive():
    """Create the views `all_tasks`, `all_events` and `all_attempts`, of both live and deleted rows."""
    with connection.cursor() as cursor:
        for name in ("task", "event", "attempt"):
            cursor.execute(_STATEMENTS.format(name=name))
