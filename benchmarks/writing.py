"""The commonest job of all, as every contender runs it: one insert through Django's ORM."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor

import django

THREADS = 4  # As many as `jobworker` has.


def writer_for_a_peer() -> Callable[[int], Awaitable[None]]:
    """Each of its threads keeps one connection, which nothing resets."""
    django.setup()
    from benchmarks.jobs import add_product

    threads, loop = ThreadPoolExecutor(THREADS), asyncio.get_running_loop()
    return lambda number: loop.run_in_executor(threads, add_product, number)
