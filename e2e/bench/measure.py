"""Sampling of elapsed time, CPU time and memory."""

import statistics
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import psutil

WARM_UP_SECONDS = 0.7  # for Node's JIT compiler and both databases' caches
SAMPLE_SECONDS = 1.5


@dataclass
class Measurement:
    """One product's samples for one row of the table."""

    label: str
    samples: list[float]
    unit: str = "ms"  # less is better, except for "req/s"
    floor: list[float] | None = None  # samples of the lower bound; see baselines.py
    peer_samples: dict[str, list[float]] = field(default_factory=dict)  # by the peer's name

    @property
    def median(self):
        return statistics.median(self.samples)


def compute_percentile(samples, rank):
    return sorted(samples)[min(len(samples) - 1, len(samples) * rank // 100)]


async def collect_samples(take_sample, min_count=5):
    """Return at least `min_count` results of `await take_sample()`, after a warm-up."""
    for seconds, count in (WARM_UP_SECONDS, 1), (SAMPLE_SECONDS, min_count):
        samples, deadline = [], time.monotonic() + seconds
        while len(samples) < count or time.monotonic() < deadline:
            samples.append(await take_sample())
    return samples


async def sample_duration(action):
    """Return samples of the duration of `action()` in milliseconds."""

    async def take_sample():
        start_time = time.perf_counter()
        action()
        return get_elapsed_ms(start_time)

    return await collect_samples(take_sample)


def get_elapsed_ms(start_time):
    return (time.perf_counter() - start_time) * 1000


def get_cpu_seconds(*roots):
    """Return the CPU time of `roots` and their descendants, including exited ones."""
    return _sum_over_processes(roots, lambda process: sum(process.cpu_times()[:4]))


def get_memory_mb(root):
    return _sum_over_processes([root], lambda process: process.memory_info().rss) / 1e6


def get_proportional_memory_mb(processes):
    """Return the PSS of `processes`, which counts a shared page once. It exists only on Linux."""
    total = 0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            total += process.memory_full_info().pss
    return total / 1e6


@contextmanager
def monitor_memory(root):
    """Yield a list to which the RSS of `root` and its descendants is appended every 50 ms."""
    readings, stop_event = [get_memory_mb(root)], threading.Event()
    processes = [root, *root.children(recursive=True)]  # too slow to repeat for each reading

    def poll_memory():
        while not stop_event.wait(0.05):
            readings.append(sum(process.memory_info().rss for process in processes) / 1e6)

    thread = threading.Thread(target=poll_memory)
    thread.start()
    try:
        yield readings
    finally:
        stop_event.set()
        thread.join()


def wait_until_idle(*roots):
    """Wait up to 15 s for the CPU usage of `roots` to drop below 10%."""
    for _ in range(60):
        initial_cpu = get_cpu_seconds(*roots)
        time.sleep(0.25)
        if get_cpu_seconds(*roots) - initial_cpu < 0.025:
            return


def _sum_over_processes(roots, read_metric):
    total = 0
    for root in roots:
        for process in (root, *root.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                total += read_metric(process)
    return total
