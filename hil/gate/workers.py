"""Playing a job's tasks on this computer's cores, or on a Ray cluster. Both give the same."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from importlib.metadata import version
from typing import Any

from reflexarc.hil.gate import margins
from reflexarc.hil.gate.episode import EpisodeRunner, Result
from reflexarc.hil.gate.job import Job
from reflexarc.runtime.errors import DeviceError, InputError, require_extra

Task = tuple[Any, ...]  # ("episode", seed), or ("margin", factor, side)
Done = Iterator[tuple[Task, Result]]
Perform = Callable[[EpisodeRunner, Task], tuple[Task, Result]]
_RAY_BATCH = 500
_runner: EpisodeRunner | None = None  # a worker process's own


def perform(runner: EpisodeRunner, task: Task) -> tuple[Task, Result]:
    kind, *details = task
    return task, runner.episode(*details) if kind == "episode" else margins.search(runner, *details)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def locally(job: Job, tasks: Sequence[Task], processes: int, perform: Perform = perform) -> Done:
    if min(processes, len(tasks)) <= 1:
        runner = EpisodeRunner(job)
        yield from (perform(runner, task) for task in tasks)
        return
    context = multiprocessing.get_context("spawn")
    pool = futures.ProcessPoolExecutor(min(processes, len(tasks)), context, _begin, (job,))
    try:
        for future in futures.as_completed(
            [pool.submit(_perform, perform, task) for task in tasks]
        ):
            yield future.result()
    except futures.BrokenExecutor:
        raise DeviceError("a worker process died. Run it again, to go on from here.") from None
    finally:
        workers = list(pool._processes.values())  # shutting down would wait for their tasks
        pool.shutdown(wait=False, cancel_futures=True)
        for worker in workers:
            worker.terminate()


def _begin(job: Job) -> None:
    global _runner
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent
    end_with_parent()
    _runner = EpisodeRunner(job)


def end_with_parent() -> None:
    """For a pool's worker, which would otherwise outlive a parent that is killed."""

    def watch() -> None:
        parent = multiprocessing.parent_process()
        assert parent
        parent.join()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _perform(perform: Perform, task: Task) -> tuple[Task, Result]:
    assert _runner
    return perform(_runner, task)


def on_ray(job: Job, tasks: Sequence[Task], address: str) -> Done:
    require_extra("cluster", "ray")
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    import ray

    if address == "local":
        raise InputError("--ray names a running cluster. Leave it out to use this computer.")
    try:
        ray.init(address, log_to_driver=False, logging_level="ERROR")
    except (ConnectionError, ValueError, RuntimeError) as error:
        raise DeviceError(f"cannot reach Ray at {address}: {error!s:.200}") from None
    try:
        shared, remote = ray.put(job), ray.remote(_perform_on_a_node)
        for first in range(0, len(tasks), _RAY_BATCH):
            waiting = [remote.remote(shared, task) for task in tasks[first : first + _RAY_BATCH]]
            while waiting:
                done, waiting = ray.wait(waiting)
                yield ray.get(done[0])
    except ray.exceptions.RayError as error:
        raise DeviceError(
            "a task failed on the cluster, whose nodes each need this release of reflexarc[sim]:"
            f"\n  {str(error).strip().splitlines()[-1]:.300}"
        ) from None
    finally:
        ray.shutdown()


def _perform_on_a_node(job: Job, task: Task) -> tuple[Task, Result]:
    if (here := version("reflexarc")) != job.release:
        raise DeviceError(f"a node has reflexarc {here}, and not {job.release}")
    return perform(EpisodeRunner(job), task)
