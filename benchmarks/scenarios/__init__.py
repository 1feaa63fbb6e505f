"""Every scenario, in the order of a full run. Each is a generator of rows, named as module:function."""

FLAT = 1.5  # The most that a cost may grow between the small case and the large, and still count as flat.

SCENARIOS = {
    "writes": "writes:commits",
    "reports": "writes:reports",
    "fanout": "fanout:busy_task",
    "crowd": "fanout:quiet_task",
    "many-tasks": "fanout:many_tasks",
    "latency": "fanout:latency",
    "replay": "reads:replay",
    "idle": "connections:idle",
    "reconnect": "connections:reconnect",
    "jobs": "jobs:no_op",
    "flat": "sizes:flat",
    "text": "reads:text_snapshot",
    "watched": "hub:watched",
    "processes": "hub:processes",
    "tokens": "tokens:streaming",
    "enqueue": "jobs:enqueue",
    "map": "jobs:children",
    "once": "once:measure_once",
    "async": "twins:async_twins",
    "sse": "wide:server_sent_events",
    "polling": "reads:polling",
    "remote": "wide:remote_worker",
    "databases": "wide:databases",
    "admin": "admin:pages",
    "upkeep": "admin:upkeep",
}
