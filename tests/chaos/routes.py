"""The workers' three ways to the database, and the role that they log in as."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import psycopg
from django.db import connection

from example_project.localdb import Cluster
from tests.chaos import journal, pgbouncer
from tests.chaos.relay import Relay

# No superuser, whom a connection limit would spare. It has rights only as the role that it assumes.
# Jobs switch to "tenant", which has none.
CREATE_ROLES = """
    CREATE ROLE tenant;
    CREATE ROLE app;
    CREATE ROLE worker LOGIN NOINHERIT IN ROLE app, tenant;
    GRANT ALL ON ALL TABLES IN SCHEMA public TO app;
    GRANT ALL ON ALL SEQUENCES IN SCHEMA public TO app
"""
# Django's own SET ROLE reaches only one of a pooler's connections.
AS_APP = "connect_query='SET ROLE app'"


class Routes(NamedTuple):
    urls: dict[str, str]
    relay: Relay


@contextmanager
def open_routes(cluster: Cluster) -> Iterator[Routes]:
    with connection.cursor() as cursor:
        cursor.execute(CREATE_ROLES)
    url = f"postgresql://worker@:{cluster.port}/{cluster.database}?host="
    direct = f"{url}{cluster.socket_directory}"
    with ExitStack() as stack:
        server = cluster.socket_directory / f".s.PGSQL.{cluster.port}"
        relay = stack.enter_context(Relay.before(server))
        log = stack.enter_context(journal.path_of("pgbouncer.log").open("w"))
        with psycopg.connect(direct) as sample:
            pooler = stack.enter_context(pgbouncer.before(sample.info, log, options=AS_APP))
        urls = {"direct": direct, "relayed": f"{url}{relay.folder}", "pooled": pooler.url}
        yield Routes(urls, relay)
