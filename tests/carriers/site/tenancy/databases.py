"""A database for each tenant, whose alias is added when it is first needed."""

import threading
from contextlib import contextmanager
from contextvars import ContextVar

from django.core.management import call_command
from django.db import connection, connections

from django_jobgroups.carriers import Carrier

adding = threading.Lock()
alias = ContextVar("alias", default=None)


class Router:
    def db_for_read(self, model, **hints):
        return alias.get() if model._meta.app_label == "shop" else "default"

    db_for_write = db_for_read

    def allow_relation(self, *objects, **hints):
        return True

    def allow_migrate(self, db, app_label, **hints):
        return (app_label == "shop") == (db != "default")


def add_alias(name):
    default = connections.settings["default"]
    entry = {**default, "NAME": f"{default['NAME']}_{name}"}
    with adding:
        connections.settings = {name: entry, **connections.settings}
    return name


@contextmanager
def using(name):
    token = alias.set(name)
    try:
        yield
    finally:
        alias.reset(token)


def acting_for(name):
    return using(add_alias(name))


def set_up(names):
    for name in map(add_alias, names):
        with connection.cursor() as cursor:
            cursor.execute(f'CREATE DATABASE "{connections.settings[name]["NAME"]}"')
        call_command("migrate", database=name, verbosity=0)


carrier = Carrier("tenant", capture=alias.get, load=add_alias, enter=using, is_tenant=True)
