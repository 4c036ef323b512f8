"""Sums numbers by their remainders, through a shuffle, twice. It waits at gates, which are files."""

import os
import sys
import time
from collections.abc import Iterable
from operator import add
from pathlib import Path

from pyspark import SparkContext  # type: ignore[import-not-found]

GATES = Path(sys.argv[1])


def wait_at(gate: str) -> None:
    while not (GATES / gate).exists():
        time.sleep(0.05)


def hold(shuffled: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    rows = list(shuffled)
    (GATES / os.environ["CONTAINER_ID"]).touch()
    wait_at("go")
    return rows


with SparkContext(appName="sums") as spark:
    sums = spark.parallelize(range(100_000), 4).map(lambda number: (number % 7, number)).reduceByKey(add, 8)
    print("first", sorted(sums.mapPartitions(hold).collect()), flush=True)
    wait_at("again")
    print("second", sorted(sums.collect()), flush=True)
