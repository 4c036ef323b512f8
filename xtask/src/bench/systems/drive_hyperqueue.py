"""Plays one part of a HyperQueue cluster in the current folder: server, worker NAME CORES, submit or run."""

import json
import signal
import sys
import time
from pathlib import Path

from hyperqueue import Client, Job
from hyperqueue.cluster import LocalCluster, WorkerConfig

SERVER = Path("server").absolute()


def serve(folder: Path, cores: int | None = None) -> None:
    folder.mkdir()
    cluster = LocalCluster(str(folder))
    if cores:
        # The API starts a worker only beside a server, so this one's is made to name the real one.
        (folder / "hq-current").unlink()
        (folder / "hq-current").symlink_to((SERVER / "hq-current").resolve())
        cluster.start_worker(WorkerConfig(cores=cores))
    (folder / "ready").touch()
    signal.pause()


def take_orders(*, wait: bool) -> None:
    """Speaks as submitter.rs describes."""
    client = None
    print("ready", flush=True)
    for order in map(json.loads, sys.stdin):
        job = Job()
        for _ in range(order["tasks"]):
            job.program(order["command"], stdout=None, stderr=None)
        began = time.time_ns() // 1000
        client = client or Client(SERVER)
        submitted = [client.submit(job) for _ in range(order["copies"])]
        if wait:
            client.wait_for_jobs(submitted)
        print(began, flush=True)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["server"]:
            serve(SERVER)
        case ["worker", name, cores]:
            serve(Path(name).absolute(), int(cores))
        case [part]:
            take_orders(wait=part == "run")
