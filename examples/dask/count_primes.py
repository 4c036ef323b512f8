"""Counts the primes below 200,000, in parts that stay on the workers until they are added up."""

from math import isqrt

from distributed import Client, as_completed

from peers import scheduler_address

LIMIT = 200_000
PART = 10_000


def count_primes(start: int) -> int:
    numbers = range(max(start, 2), start + PART)
    return sum(all(number % factor for factor in range(2, isqrt(number) + 1)) for number in numbers)


if __name__ == "__main__":
    with Client(scheduler_address()) as client:
        parts = client.map(count_primes, range(0, LIMIT, PART))
        for done, _ in enumerate(as_completed(parts), start=1):
            print(f"{done} of {len(parts)} parts are done", flush=True)
        print(f"there are {client.submit(sum, parts).result()} primes below {LIMIT}")
