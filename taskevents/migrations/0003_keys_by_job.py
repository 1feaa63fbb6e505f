"""The digest of an unfinished task's key gains its job and its parent."""

import hashlib
import json
from typing import Any

from django.db import migrations


def compute_digest(*parts: str) -> str:
    return hashlib.blake2b(json.dumps(parts).encode(), digest_size=16).hexdigest()


def update_active_keys(apps: Any, schema_editor: Any) -> None:
    tasks = apps.get_model("taskevents", "Task").objects.using(schema_editor.connection.alias)
    keyed = tasks.filter(active_key__isnull=False).exclude(key="").exclude(job="", parent=None)
    columns = "pk", "name", "owner_id", "scope", "key", "job", "parent_id"
    for pk, name, owner_id, scope, key, job, parent_id in keyed.values_list(*columns):
        active_key = compute_digest(name, str(owner_id), scope, key, job, str(parent_id))
        if not tasks.filter(active_key=active_key).exists():
            keyed.filter(pk=pk).update(active_key=active_key)


class Migration(migrations.Migration):
    dependencies = [("taskevents", "0002_exact_identities")]

    operations = [
        migrations.RunPython(update_active_keys, migrations.RunPython.noop, hints={"model_name": "task"})
    ]
