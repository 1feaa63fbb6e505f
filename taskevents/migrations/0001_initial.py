import uuid

import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Attempt",
            fields=[
                ("id", models.BigIntegerField(primary_key=True, serialize=False)),
                ("number", models.PositiveIntegerField()),
                ("worker", models.CharField(max_length=200)),
                ("started_at", models.DateTimeField()),
                ("renewed_at", models.FloatField()),
                ("lease_until", models.FloatField()),
                ("suspect", models.BooleanField(default=False)),
                ("cancel_request", models.TextField(null=True)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Task",
            fields=[
                (
                    "id",
                    models.UUIDField(default=uuid.uuid4, editable=False, primary_key=True, serialize=False),
                ),
                ("name", models.CharField(max_length=200, verbose_name="name")),
                ("scope", models.CharField(blank=True, max_length=200, verbose_name="scope")),
                ("subject_type", models.CharField(blank=True, max_length=200)),
                ("subject_id", models.CharField(blank=True, max_length=200)),
                ("key", models.CharField(blank=True, max_length=200, verbose_name="key")),
                ("active_key", models.CharField(max_length=32, null=True, unique=True)),
                ("job", models.CharField(blank=True, max_length=400, verbose_name="job")),
                ("queue", models.CharField(blank=True, max_length=200, verbose_name="queue")),
                ("max_attempts", models.PositiveIntegerField(default=1)),
                ("lease", models.FloatField(default=60)),
                ("timeout", models.FloatField(blank=True, null=True)),
                ("deadline", models.DateTimeField(blank=True, null=True, verbose_name="deadline")),
                ("batch", models.CharField(blank=True, max_length=32)),
                ("position", models.PositiveIntegerField(default=0)),
                ("counted_as", models.CharField(blank=True, max_length=9)),
                ("uncounted_by", models.UUIDField(db_index=True, null=True)),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("pending", "Queued"),
                            ("running", "Running"),
                            ("waiting", "Waiting"),
                            ("completed", "Completed"),
                            ("failed", "Failed"),
                            ("cancelled", "Cancelled"),
                        ],
                        default="pending",
                        max_length=9,
                        verbose_name="status",
                    ),
                ),
                ("cancel_requested", models.BooleanField(default=False)),
                ("attempt", models.PositiveIntegerField(default=0)),
                ("reported", models.PositiveBigIntegerField(default=0)),
                ("writes", models.PositiveBigIntegerField(default=0)),
                ("head", models.PositiveBigIntegerField(default=0)),
                ("mark", models.CharField(blank=True, max_length=6)),
                ("size", models.PositiveBigIntegerField(default=0)),
                ("state_json", models.TextField(default="{}")),
                ("ledger_json", models.TextField(default="{}")),
                ("due_at", models.FloatField(db_index=True, null=True)),
                ("created_at", models.DateTimeField(verbose_name="created")),
                ("started_at", models.DateTimeField(blank=True, null=True, verbose_name="started")),
                ("ended_at", models.DateTimeField(blank=True, null=True, verbose_name="ended")),
                ("pruned", models.BooleanField(default=False)),
                ("has_gaps", models.BooleanField(default=False, verbose_name="has gaps")),
                (
                    "holder",
                    models.ForeignKey(
                        blank=True,
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="taskevents.attempt",
                    ),
                ),
                (
                    "owner",
                    models.ForeignKey(
                        blank=True,
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="taskevents_tasks",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "parent",
                    models.ForeignKey(
                        blank=True,
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="children",
                        to="taskevents.task",
                    ),
                ),
                (
                    "retry_of",
                    models.ForeignKey(
                        blank=True,
                        db_constraint=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="retries",
                        to="taskevents.task",
                    ),
                ),
            ],
            options={
                "verbose_name": "task",
                "verbose_name_plural": "tasks",
                "permissions": [("view_diagnostics", "Can view tracebacks and captured logs")],
                "default_permissions": ("view", "change", "delete"),
            },
        ),
        migrations.CreateModel(
            name="Saved",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "task_id", "slot", blank=True, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("slot", models.CharField(max_length=32)),
                ("value", models.TextField()),
                (
                    "task",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="taskevents.task",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Prompt",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, primary_key=True, serialize=False)),
                ("name", models.CharField(max_length=200)),
                ("question", models.CharField(max_length=32)),
                ("status", models.CharField(default="open", max_length=8)),
                ("value_json", models.TextField()),
                ("asked_at", models.DateTimeField(db_index=True)),
                (
                    "answered_by",
                    models.ForeignKey(
                        blank=True,
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "task",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="prompts",
                        to="taskevents.task",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Incident",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("unpushed", "No push came"),
                            ("replayed", "A viewer had to replay"),
                            ("reset", "A viewer was reset"),
                            ("refused", "Refused write"),
                            ("duplicate", "Duplicate dropped"),
                        ],
                        max_length=9,
                    ),
                ),
                ("seq", models.PositiveBigIntegerField()),
                ("count", models.PositiveBigIntegerField()),
                ("detail", models.TextField()),
                ("last_at", models.DateTimeField()),
                (
                    "task",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="incidents",
                        to="taskevents.task",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Event",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "task_id", "seq", blank=True, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("seq", models.PositiveBigIntegerField()),
                ("start", models.PositiveBigIntegerField()),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("lifecycle", "Lifecycle"),
                            ("progress", "Progress"),
                            ("text", "Text"),
                            ("log", "Log"),
                            ("error", "Error log"),
                            ("metric", "Metrics"),
                            ("step", "Steps"),
                            ("prompt", "Prompts"),
                            ("fact", "Facts"),
                        ],
                        max_length=9,
                    ),
                ),
                ("type", models.CharField(max_length=200)),
                ("attempt", models.PositiveIntegerField()),
                ("body", models.TextField()),
                ("key", models.CharField(max_length=32, null=True)),
                ("diagnostics", models.TextField(null=True)),
                (
                    "by",
                    models.ForeignKey(
                        blank=True,
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "task",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="events",
                        to="taskevents.task",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.AddField(
            model_name="attempt",
            name="task",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="attempts",
                to="taskevents.task",
            ),
        ),
        migrations.CreateModel(
            name="Assignee",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("permission", models.CharField(db_index=True, max_length=200, null=True)),
                (
                    "user",
                    models.ForeignKey(
                        blank=True,
                        db_constraint=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "prompt",
                    models.ForeignKey(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="assignees",
                        to="taskevents.prompt",
                    ),
                ),
                (
                    "task",
                    models.ForeignKey(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="taskevents.task",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(fields=["created_at"], name="taskevents_created"),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(fields=["status", "created_at"], name="taskevents_status"),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(fields=["owner", "created_at"], name="taskevents_owner"),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(fields=["parent", "batch", "position"], name="taskevents_parent"),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(fields=["subject_id", "subject_type"], name="taskevents_subject"),
        ),
        migrations.AddConstraint(
            model_name="prompt",
            constraint=models.UniqueConstraint(fields=("task", "question"), name="taskevents_question"),
        ),
        migrations.AddIndex(
            model_name="incident",
            index=models.Index(fields=["kind", "last_at"], name="taskevents_incident_kind"),
        ),
        migrations.AddConstraint(
            model_name="incident",
            constraint=models.UniqueConstraint(
                fields=("task", "kind", "seq"), name="taskevents_incident_once"
            ),
        ),
        migrations.AddIndex(
            model_name="event",
            index=models.Index(fields=["task", "kind", "seq"], name="taskevents_event_kind"),
        ),
        migrations.AddConstraint(
            model_name="event",
            constraint=models.UniqueConstraint(fields=("task", "key"), name="taskevents_event_key"),
        ),
        migrations.AddConstraint(
            model_name="attempt",
            constraint=models.UniqueConstraint(fields=("task", "number"), name="taskevents_attempt_number"),
        ),
    ]
