"""Python that times its own steps, and prints "NAME NANOSECONDS" lines."""

import gc
import queue
import subprocess
import sys
import threading
import time
import zlib
from typing import Callable


def spin(seconds: float) -> None:
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        for _ in range(5000):
            pass


class Parser:
    def größe(self) -> None:
        spin(0.3)


def compress() -> None:
    until = time.thread_time() + 0.2
    while time.thread_time() < until:
        zlib.compress(bytes(range(256)) * 20000)


def recurse(depth: int = 300) -> None:
    recurse(depth - 1) if depth else time.sleep(0.2)


def run_child() -> None:
    subprocess.run(["sleep", "0.2"], check=True)


def collect() -> None:
    until = time.thread_time() + 0.2
    while time.thread_time() < until:
        gc.collect()


def together(**threads: Callable[[], None]) -> None:
    started = [threading.Thread(target=body, name=name) for name, body in threads.items()]
    for thread in started:
        thread.start()
    for thread in started:
        thread.join()


def fight() -> None:
    spin(0.2)


def hold(lock: threading.Lock) -> None:
    with lock:
        time.sleep(0.02)


def pass_through(lock: threading.Lock) -> None:
    with lock:
        pass


def contend(lock: threading.Lock) -> None:
    jobs: queue.SimpleQueue[None] = queue.SimpleQueue()

    def repeat(step: Callable[[threading.Lock], None], pause: float) -> None:
        busy = 0
        for _ in range(10):
            time.sleep(pause)
            began = time.monotonic_ns()
            step(lock)
            busy += time.monotonic_ns() - began
        print(step.__name__, busy)
        jobs.put(None)

    # With equal pauses, the waiter would mostly come just as the holder pauses.
    together(holder=lambda: repeat(hold, 0.003), waiter=lambda: repeat(pass_through, 0.01), consumer=lambda: jobs.get())


def brief() -> None:
    for _ in range(12):
        pass


def call_briefly() -> None:
    """It has three of the four like loops."""
    until = time.thread_time() + 0.8
    while time.thread_time() < until:
        for _ in range(1000):
            brief()
            for _ in range(12):
                pass
            for _ in range(12):
                pass
            for _ in range(12):
                pass


def steps() -> None:
    import json  # noqa: F401

    for step in (Parser().größe, compress, recurse, run_child, collect):
        began = time.monotonic_ns()
        step()
        print(step.__name__, time.monotonic_ns() - began)


def serve() -> None:
    print("ready", flush=True)
    while sys.stdin.read(1):
        Parser().größe()
        print("done 1", flush=True)


{
    "steps": steps,
    "gil": lambda: together(first_of_the_three_threads=fight, second=fight, third=fight),
    "lock": lambda: contend(threading.Lock()),
    "rlock": lambda: contend(threading.RLock()),
    "serve": serve,
    "brief": call_briefly,
}[sys.argv[1]]()
