"""Reading and writing recordings, and copying table rows and Redis keys without the models."""

import json
from base64 import b64decode, b64encode
from pathlib import Path

from django.apps import apps
from django.core.management.color import no_style
from django.db import connection, transaction

FORMAT_1 = Path(__file__).parent / "format1"
USER_TABLE = "auth_user"
MESSAGE_TABLE = "django_tasks_database_dbtaskresult"


def read_recording(name):
    return json.loads((FORMAT_1 / f"{name}.json").read_text())


def format_json(value, depth=0):
    """JSON with one table row, or one task's values, on each line."""
    indent = "\n" + " " * (depth + 1)
    if isinstance(value, dict) and value and depth < 3:
        members = [f"{json.dumps(key)}: {format_json(item, depth + 1)}" for key, item in value.items()]
        return "{" + indent + f",{indent}".join(members) + indent[:-1] + "}"
    if isinstance(value, list) and value and isinstance(value[0], list | tuple):
        return "[" + indent + f",{indent}".join(map(_format_line, value)) + indent[:-1] + "]"
    return _format_line(value)


def _format_line(value):
    return json.dumps(value, default=str, separators=(",", ":"))


def list_app_tables():
    return [table for table in connection.introspection.table_names() if table.startswith("taskevents_")]


def dump_tables(tables):
    """Return the columns and rows of each table, as the database driver gives them."""
    dumped = {}
    with connection.cursor() as cursor:
        for table in tables:
            cursor.execute(f"SELECT * FROM {table} ORDER BY 1, 2")
            dumped[table] = {"columns": [column[0] for column in cursor.description]}
            dumped[table]["rows"] = list(cursor.fetchall())
    return dumped


def insert_tables(tables):
    with transaction.atomic(), connection.cursor() as cursor:
        for table, content in tables.items():
            columns = ", ".join(map(connection.ops.quote_name, content["columns"]))
            placeholders = ", ".join(["%s"] * len(content["columns"]))
            if content["rows"]:
                cursor.executemany(
                    f"INSERT INTO {table} ({columns}) VALUES ({placeholders})", content["rows"]
                )
        models = [model for model in apps.get_models() if model._meta.db_table in tables]
        for statement in connection.ops.sequence_reset_sql(no_style(), models):
            cursor.execute(statement)


def get_column_types(app_registry):
    """Return the SQL type of each taskevents column, which `taskevents.fields` partly decides."""
    return {
        model._meta.db_table: " | ".join(
            sorted(f"{field.column} {field.db_type(connection)}" for field in model._meta.concrete_fields)
        )
        for model in app_registry.get_app_config("taskevents").get_models()
    }


def dump_redis(client):
    """Return the commands that recreate every key. A binary argument becomes {"base64": …}."""
    commands = []
    for key in sorted(client.keys()):
        match client.type(key):
            case b"list":
                commands += [[b"RPUSH", key, item] for item in client.lrange(key, 0, -1)]
            case b"set":
                commands += [[b"SADD", key, member] for member in sorted(client.smembers(key))]
            case b"zset":
                members = client.zrange(key, 0, -1, withscores=True)
                commands += [[b"ZADD", key, str(score).encode(), member] for member, score in members]
            case b"hash":
                commands += [[b"HSET", key, *field] for field in sorted(client.hgetall(key).items())]
            case key_type:
                raise ValueError(f"Redis key {key} has the unsupported type {key_type}.")
    return [[_encode_argument(argument) for argument in command] for command in commands]


def _encode_argument(argument):
    try:
        return argument.decode()
    except UnicodeDecodeError:
        return {"base64": b64encode(argument).decode()}


def restore_redis(client, commands):
    """Run `commands` in one transaction, so that a running worker never sees part of a message."""
    with client.pipeline() as pipeline:
        for command in commands:
            pipeline.execute_command(
                *(b64decode(part["base64"]) if isinstance(part, dict) else part for part in command)
            )
        pipeline.execute()
