"""Every kind of fault. To add one, write a generator as in these modules and list it here."""

from tests.chaos.faults import claims, database, locks, processes, timeouts
from tests.chaos.faults.steps import Fault

KINDS: list[Fault] = [
    processes.kill_process,
    processes.kill_supervisor,
    processes.kill_worker,
    processes.stop_worker,
    processes.freeze_process,
    processes.freeze_supervisor,
    processes.freeze_worker,
    database.drop_connections,
    database.restart_database,
    database.crash_database,
    database.limit_connections,
    database.add_latency,
    timeouts.time_out_in_code,
    timeouts.time_out_in_query,
    timeouts.time_out_in_sleep,
    locks.lock_rows,
    claims.block_during_claim,
    claims.cancel_during_claim,
    claims.pause_queue_during_claim,
    claims.pause_key_during_claim,
    claims.pause_class_during_claim,
]
