"""What a run consists of."""

from dataclasses import dataclass, replace

LEASE = 4

FRAME_FAULTS = {"drop_frames": 4, "repeat_frames": 3, "reorder_frames": 3}
CONNECTION_FAULTS = {
    "kill_web": 2,
    "freeze_web": 2,
    "partition_web": 1,
    "restart_redis": 1,
    "flush_redis": 2,
    "freeze_redis": 1,
    "delay_frames": 3,
    "cut_sockets": 3,
    "blackhole_sockets": 2,
    "stop_reading": 2,
}
WRITER_FAULTS = {
    "kill_worker": 1,
    "kill_pool_process": 3,
    "freeze_worker": 1,
    "freeze_pool_process": 3,
    "abandon_pool_process": 1,
    "kill_before_publish": 2,
    "kill_before_last_publish": 2,
    "crash_database": 1,
    "cut_before_commit": 3,
    "cut_after_commit": 5,
    "strand_transaction": 1,
    "partition_worker": 1,
    "deliver_twice": 3,
    "skew_clock": 2,
}


# The kinds of viewer that run the shipped ordering rules.
SHIPPED = {"socket", "poll", "sequenced"}


def kind_of(viewer):
    return viewer.partition("-")[0]


def named(**counts):
    return tuple(f"{kind}-{number}" for kind, count in counts.items() for number in range(1, count + 1))


@dataclass(frozen=True)
class Scenario:
    faults: dict  # How often each is injected.
    seconds: float = 35
    webs: tuple = named(web=2)
    workers: tuple = named(worker=2)
    in_flight: int = 11  # Unfinished tasks, without their children.
    jobs: tuple = (
        *["chatter", "importer"] * 3,
        *["mapper", "spawner"] * 2,
        *["asker", "streamer", "charger", "name_reuser", "catcher", "claimer", "overrunner", "reporter"],
    )
    keyed_jobs: tuple = ("streamer", "charger")  # Two threads enqueue these with one name and one key.
    deadline_probability: float = 0.15
    delete_probability: float = 0.01  # For each action of the threads that emit, cancel and answer.
    viewers: tuple = named(socket=7, poll=2, sse=1, sequenced=1, snapshots=1)
    restless: bool = True  # Some viewers come late, and some leave and come back.
    # A bare EventSource relies on TCP, which drops, repeats and reorders nothing within a connection.
    spared_frame_faults: tuple = ("sse",)
    settle_timeout: float = 90  # Seconds for each phase after healing: tasks, viewers, the sweep.
    without: str | None = None
    peers: bool = False
    peer_timeout: float = 0  # Longer still, for the viewers that may never hear.


EVERYTHING = Scenario(WRITER_FAULTS | CONNECTION_FAULTS | FRAME_FAULTS)

_small = Scenario(
    {},
    seconds=4,
    webs=named(web=1),
    workers=named(worker=1),
    in_flight=3,
    jobs=("chatter",),
    keyed_jobs=(),
    deadline_probability=0,
    delete_probability=0,
    viewers=named(socket=3),
    restless=False,
)

# For each defence: faults that call for it, and the anomaly that must show once it is removed.
DEFENCES = {
    "lock": (replace(_small, faults={"deliver_twice": 2}), "duplicates"),
    "fence": (
        replace(_small, faults={"freeze_pool_process": 4}, jobs=("importer", "overrunner"), seconds=8),
        "stale writes",
    ),
    "shortcut-lock": (replace(_small, jobs=("reporter",)), "duplicates"),
    "shortcut-fence": (replace(_small, jobs=("reporter",)), "stale writes"),
    "commit-first": (_small, "aborted reads"),
    "head-check": (replace(_small, faults={"kill_before_last_publish": 4}, seconds=6), "undelivered endings"),
    "buffer": (replace(_small, faults={"drop_frames": 3, "reorder_frames": 3}), "skipped events"),
    "map-pairing": (replace(_small, jobs=("mapper",)), "wrong results"),
    "exact-results": (replace(_small, jobs=("mapper",)), "wrong results"),
    "stop-class": (replace(_small, jobs=("catcher",), delete_probability=0.03), "swallowed stops"),
    "once-name": (replace(_small, jobs=("name_reuser",)), "wrong once calls"),
    "stored-answer": (replace(_small, jobs=("asker",)), "crashes"),
    "descendants": (replace(_small, jobs=("spawner",)), "uncancelled descendants"),
    "key-identity": (replace(_small, keyed_jobs=EVERYTHING.keyed_jobs), "key violations"),
}

_peers = Scenario(
    CONNECTION_FAULTS,
    workers=(),
    viewers=named(socket=2, poll=2, sequenced=2, sse=2, channels=2, eventstream=2),
    restless=False,
    spared_frame_faults=(),
    peers=True,
    peer_timeout=30,
)
PEERS = {
    "Connection and server faults": _peers,
    "With frames dropped, repeated and reordered too": replace(
        _peers, faults=CONNECTION_FAULTS | FRAME_FAULTS
    ),
}
