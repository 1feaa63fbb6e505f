"""The faults. The seed fixes their order, times and lengths; what each one meets depends on the machine."""

import random
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from signal import SIGCONT, SIGSTOP

import psutil

from tests.chaos.scenarios import LEASE, kind_of

PAST_THE_LEASE = (1.6 * LEASE, 2.1 * LEASE)


def schedule(scenario, seed):
    """(second, fault, its own seed), evenly spread. The last tenth is left for the last ones to land."""
    chance = random.Random(seed)
    names = [name for name, count in scenario.faults.items() for _ in range(count)]
    chance.shuffle(names)
    step = 0.9 * scenario.seconds / max(len(names), 1)
    return [((n + chance.random()) * step, name, chance.getrandbits(32)) for n, name in enumerate(names)]


class Faults:
    """Each fault returns whether it hit anything. Only those that did are counted."""

    def __init__(self, cluster):
        self.cluster = cluster
        self.webs, self.workers = cluster.webs, cluster.workers
        self.healed = threading.Event()
        self.landed = Counter()
        self.diary = []
        self._turns = defaultdict(threading.Lock)

    @contextmanager
    def injected(self):
        """Faults overlap freely during the block, and are over when it has been left."""
        self._began = time.monotonic()
        plan = schedule(self.cluster.scenario, self.cluster.seed)
        with ThreadPoolExecutor(len(plan) + 1) as pool:
            futures = [pool.submit(self._inject, *entry) for entry in plan]
            try:
                yield
            finally:
                self.healed.set()
        self.landed.update(name for future in futures if (name := future.result()))

    def _inject(self, second, name, seed):
        if self.healed.wait(self._began + second - time.monotonic()):
            return None
        began = time.time()
        landed = getattr(self, name)(random.Random(seed))
        self.diary.append(f"{began:.3f} to {time.time():.3f} {name}: {landed}")
        return landed and name

    def _restart(self, name, downtime):
        with self._turns[name]:
            server = self.cluster.servers[name]
            started_at = time.time()
            server.process.signal(SIGSTOP)  # So that it starts no child that the kill would miss.
            server.kill()
            if name in (*self.workers, *self.webs):
                self.cluster.record_fault("kill", started_at, node=name)
            self.healed.wait(downtime)
            server.start()
            if name in ("database", "redis"):
                self.cluster.record_fault("pause", started_at, node=name)
        return name

    def _freeze(self, name, seconds):
        with self._turns[name]:
            process = self.cluster.servers[name].process
            started_at = time.time()
            process.signal(SIGSTOP)
            self.healed.wait(seconds)
            process.signal(SIGCONT)
            self.cluster.record_fault("pause", started_at, node=name)
        return name

    def _partition(self, name, seconds):
        with self._turns[f"route-{name}"]:
            started_at = time.time()
            connection_count = self.cluster.proxy.order("partition", node=name, seconds=seconds)
            self.cluster.record_fault("pause", started_at, node=name)
        return connection_count

    def _until(self, condition):
        while not (value := condition()) and not self.healed.wait(0.05):
            pass
        return value

    def _arm(self, name):
        """Have the first process that passes this tripwire inject the fault."""
        with self._turns[name]:
            (wire := self.cluster.directory / "armed" / name).touch()
            self._until(lambda: not wire.exists())
            try:
                wire.unlink()
            except FileNotFoundError:
                return True
        return False

    def _on_busy_process(self, chance, action):
        def attempt():
            with suppress(psutil.NoSuchProcess):
                busy = self.cluster.busy_pool_processes()
                if running := [each for each in busy if each.status() != psutil.STATUS_STOPPED]:
                    action(victim := chance.choice(running))
                    return victim

        return self._until(attempt)

    def _stop_permanently(self, chance, action):
        if victim := self._on_busy_process(chance, action):
            self.cluster.record_fault("kill", time.time(), pid=victim.pid)
        return victim

    def _writers(self, chance):
        return self.workers if chance.random() < 0.75 else ["outsiders", *self.webs]

    def _cut_commit(self, how, nodes):
        with self._turns["commits"]:
            order = self.cluster.proxy.order
            return self._until(lambda: order("cutCommits", nodes=nodes, how=how, seconds=0.5))

    def _harm(self, chance, kind, spared=()):
        """The same numbers of each kind of viewer, so that peers suffer alike."""
        numbers = chance.choice(["1357", "2468", "12345678"])
        viewers = [name for name in self.cluster.scenario.viewers if name[-1] in numbers]
        viewers = [name for name in viewers if kind_of(name) not in spared]
        return self.cluster.proxy.order("harm", kind=kind, viewers=viewers, seconds=chance.uniform(1, 3))

    def kill_worker(self, chance):
        return self._restart(chance.choice(self.workers), chance.uniform(0, 1))

    def kill_pool_process(self, chance):
        return self._stop_permanently(chance, psutil.Process.kill)

    def freeze_worker(self, chance):
        return self._freeze(chance.choice(self.workers), chance.uniform(1, PAST_THE_LEASE[1]))

    def freeze_pool_process(self, chance):
        seconds = chance.uniform(*PAST_THE_LEASE)
        if victim := self._on_busy_process(chance, psutil.Process.suspend):
            started_at = time.time()
            self.healed.wait(seconds)
            with suppress(psutil.NoSuchProcess):
                victim.resume()
            self.cluster.record_fault("pause", started_at, pid=victim.pid)
        return victim

    def abandon_pool_process(self, chance):
        """Healing leaves it frozen, with its connections open, as when a machine vanishes."""
        return self._stop_permanently(chance, psutil.Process.suspend)

    def kill_before_publish(self, chance):
        return self._arm("kill_before_publish")

    def kill_before_last_publish(self, chance):
        return self._arm("kill_before_last_publish")

    def deliver_twice(self, chance):
        return self._arm("deliver_twice")

    def skew_clock(self, chance):
        node = chance.choice(self.workers)
        with self._turns[name := f"skew-{node}"]:
            (self.cluster.directory / name).write_text(str(chance.choice([-1, 1]) * chance.uniform(120, 900)))
            self.healed.wait(chance.uniform(*PAST_THE_LEASE))
            (self.cluster.directory / name).write_text("0")
        return node

    def partition_worker(self, chance):
        return self._partition(chance.choice(self.workers), chance.uniform(1, 2 * LEASE))

    def partition_web(self, chance):
        return self._partition(chance.choice(self.webs), chance.uniform(1, LEASE))

    def crash_database(self, chance):
        return self._restart("database", chance.choice([0, 0, 1, 1.5 * LEASE]))

    def cut_before_commit(self, chance):
        return self._cut_commit("before", self._writers(chance))

    def cut_after_commit(self, chance):
        return self._cut_commit("after", self._writers(chance))

    def strand_transaction(self, chance):
        """Not the outsiders': nothing but PostgreSQL can end a transaction of the site's own."""
        return self._cut_commit("stranded", self.workers)

    def kill_web(self, chance):
        return self._restart(chance.choice(self.webs), chance.uniform(0, 1))

    def freeze_web(self, chance):
        return self._freeze(chance.choice(self.webs), chance.uniform(1, 6))

    def restart_redis(self, chance):
        return self._restart("redis", chance.uniform(0, 2))

    def freeze_redis(self, chance):
        return self._freeze("redis", chance.uniform(1, 4))

    def flush_redis(self, chance):
        with self._turns["redis"], self.cluster.redis.connect() as client:
            return client.flushall()

    def drop_frames(self, chance):
        return self._harm(chance, "drop", self.cluster.scenario.spared_frame_faults)

    def repeat_frames(self, chance):
        return self._harm(chance, "repeat", self.cluster.scenario.spared_frame_faults)

    def reorder_frames(self, chance):
        return self._harm(chance, "reorder", self.cluster.scenario.spared_frame_faults)

    def delay_frames(self, chance):
        return self._harm(chance, "delay")

    def cut_sockets(self, chance):
        return self._harm(chance, "cut")

    def blackhole_sockets(self, chance):
        return self._harm(chance, "blackhole")

    def stop_reading(self, chance):
        (self.cluster.directory / "armed" / "flood").touch()
        viewers = [name for name in self.cluster.scenario.viewers if name.endswith("-1")]
        seconds, order = chance.uniform(3, 5), self.cluster.viewers.order
        with self._turns["reading"], ThreadPoolExecutor(len(viewers)) as pool:
            return sum(pool.map(lambda viewer: order("sleep", viewer=viewer, seconds=seconds), viewers))
