"""The jobs that people write: tasks, coroutines, transactions and model arguments."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from django.db import connection, transaction

from benchmarks.contenders.jobgroups import AS_TASK_BACKEND, JobGroups
from benchmarks.jobs import AddProduct, AddProductOnce, AsyncNoOp, Call, ReadProduct, add_product
from benchmarks.measure import Figure, Readings, at_least, at_most, measure
from benchmarks.measures.drain import drain
from benchmarks.measures.scale import memory_samples
from benchmarks.models import Product
from benchmarks.trial import Trial, TrialFailed
from benchmarks.writing import THREADS
from django_jobgroups.models import JobGroup

BARE_LOOP = "bare loop"


@measure(
    Figure("rate", "tasks/s", [at_least(1.5, times="pgqueuer")]),
    peers=["pgqueuer", "django-tasks-db"],
    repeats=3,
    settings=AS_TASK_BACKEND,
)
def tasks(trial: Trial) -> Readings:
    """Drain, @task functions whose results are kept."""
    if not isinstance(trial.contender, JobGroups):
        return drain(trial)
    numbers = trial.numbers(trial.scaled(30_000))
    with transaction.atomic():
        trial.contender.enqueue_tasks(numbers)
    rate = trial.drain(numbers)
    expect_rows(trial, "jobgroups_result", len(numbers))
    return {"rate": rate}


@measure(
    Figure("rate", "jobs/s", [at_least(1, times="pgqueuer coroutines")]),
    peers=["pgqueuer coroutines"],
    repeats=3,
)
def coroutines(trial: Trial) -> Readings:
    """Drain, async no-op jobs."""
    if not isinstance(trial.contender, JobGroups):
        return drain(trial)
    numbers = trial.numbers(trial.scaled(50_000))
    with JobGroup.objects.open() as group:
        group.enqueue_many(AsyncNoOp(number=number) for number in numbers)
    return {"rate": trial.drain(numbers)}


WRITING_PEERS = ["pgqueuer with the ORM", "awa"]


@measure(
    Figure(
        "rate",
        "jobs/s",
        [at_least(1, times=peer) for peer in WRITING_PEERS],
    ),
    baseline=BARE_LOOP,
    peers=WRITING_PEERS,
    repeats=3,
)
def writing(trial: Trial) -> Readings:
    """Drain, jobs that insert a row through the ORM."""
    numbers = trial.numbers(trial.scaled(10_000))
    if trial.is_baseline:
        rate = bare_loop(add_product, numbers)
    elif isinstance(trial.contender, JobGroups):
        with JobGroup.objects.open() as group:
            group.enqueue_many(AddProduct(number=number) for number in numbers)
        rate = trial.drain(numbers)
    else:
        with connection.schema_editor() as editor:
            editor.create_model(Product)
        trial.contender.enqueue_many(numbers)
        rate = trial.drain(numbers)
    expect_rows(trial, Product._meta.db_table, len(numbers))
    return {"rate": rate}


@measure(
    Figure("rate", "jobs/s", [at_least(1, times="dbos")]),
    baseline=BARE_LOOP,
    peers=["dbos"],
    repeats=3,
)
def atomic(trial: Trial) -> Readings:
    """Drain, jobs that insert a row exactly once."""
    is_ours = isinstance(trial.contender, JobGroups)
    numbers = trial.numbers(trial.scaled(8_000 if is_ours else trial.contender.backlog))
    if trial.is_baseline:
        rate = bare_loop(transaction.atomic(add_product), numbers)
    elif is_ours:
        with JobGroup.objects.open() as group:
            group.enqueue_many(AddProductOnce(number=number) for number in numbers)
        rate = trial.drain(numbers)
    else:
        trial.contender.enqueue_many(numbers)
        rate = trial.drain(numbers)
    expect_rows(trial, Product._meta.db_table, len(numbers))
    return {"rate": rate}


@measure(Figure("rate", "jobs/s", [at_least(0.65, times=BARE_LOOP)]), baseline=BARE_LOOP, repeats=3)
def model_argument(trial: Trial) -> Readings:
    """Drain, jobs with a model argument."""
    numbers = trial.numbers(trial.scaled(10_000))
    products = add_products(trial, numbers)
    if trial.is_baseline:
        rate = bare_loop(
            lambda n: ReadProduct(product=Product.objects.get(pk=n)).perform(), numbers
        )
        return {"rate": rate}
    with JobGroup.objects.open() as group:
        group.enqueue_many(ReadProduct(product=product) for product in products)
    return {"rate": trial.drain(numbers)}


@measure(
    Figure("time", "s"),
    Figure("largest worker process", "MB", [at_most(300)]),
    Figure("connections", "at the end", [at_most(8)]),
    settings={"ROOT_URLCONF": "benchmarks.observed"},
)
def waiting_coroutines(trial: Trial) -> Readings:
    """20,000 one-second async jobs, 1,000 at once, with a model, a query, tracing and Sentry."""
    numbers = trial.numbers(trial.scaled(20_000))
    with JobGroup.objects.open() as group:
        group.enqueue_many(Call(product=product) for product in add_products(trial, numbers))
    trial.start_worker("--async-jobs=1000")
    with memory_samples(trial, trial.worker_processes, interval=1) as megabytes:
        end = trial.wait_for_commit(numbers)
    return {
        "time": end - min(trial.tally.start_times(numbers)),
        "largest worker process": max(megabytes),
        "connections": trial.contender.count("pg_stat_activity WHERE application_name ~ 'jobwork'"),
    }


def add_products(trial: Trial, numbers: range) -> list[Product]:
    products = Product.objects.bulk_create(Product(pk=number, number=number) for number in numbers)
    trial.database.execute(f"ANALYZE {Product._meta.db_table}")
    return products


def bare_loop(work: Callable[[int], object], numbers: range) -> float:
    """The rate with no queue at all, on as many threads as a worker has."""

    def loop(thread: int) -> None:
        for number in numbers[thread::THREADS]:
            work(number)
        connection.close()

    start = time.monotonic()
    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(loop, range(THREADS)))
    return len(numbers) / (time.monotonic() - start)


def expect_rows(trial: Trial, table: str, count: int) -> None:
    if (stored := trial.contender.count(table)) != count:
        raise TrialFailed(f"{table} has {stored:,} rows, not {count:,}.")
