"""Finds the scheduler among the job's tasks."""

import json
import os
import time
from pathlib import Path


def scheduler_address() -> str:
    """Waits until the scheduler has passed its health check."""
    while True:
        for peer in json.loads(Path(os.environ["HEDDLE_PEERS"]).read_bytes()):
            if peer["role"] == "scheduler" and peer["ready"]:
                return f"tcp://{peer['host']}:{peer['ports']['rpc']}"
        time.sleep(0.05)


if __name__ == "__main__":
    print(scheduler_address())
