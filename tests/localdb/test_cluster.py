import os
import stat
import subprocess

import environ
import psycopg
import pytest

from example_project.localdb import Cluster, LocalDatabaseError, temporary_url
from tests.localdb.processes import processes_using, wait_until


def query(cluster, statement):
    with psycopg.connect(cluster.url) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchone()[0] if cursor.description else None


@pytest.fixture(scope="module")
def cluster():
    with Cluster.temporary(cluster_name="it's a test", max_connections=23) as cluster:
        yield cluster


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("fsync", "on"),
        ("server_encoding", "UTF8"),
        ("listen_addresses", ""),
        ("max_connections", "23"),
        ("cluster_name", "it's a test"),
    ],
)
def test_settings(cluster, setting, value):
    assert query(cluster, f"SHOW {setting}") == value


def test_django_environ_reads_the_url(cluster):
    database = environ.Env.db_url_config(cluster.url)

    with psycopg.connect(
        dbname=database["NAME"], user=database["USER"], port=database["PORT"], **database["OPTIONS"]
    ) as connection:
        assert connection.info.host == str(cluster.socket_directory)


def test_others_cannot_enter(cluster):
    assert not cluster.directory.stat().st_mode & stat.S_IRWXO
    assert stat.S_IMODE(cluster.socket_directory.stat().st_mode) == 0o700


def test_another_program_can_run_beside_the_server(cluster):
    subprocess.run(["touch", "pooler.log"], check=True, **cluster.process_options)

    owner = (cluster.socket_directory / "pooler.log").stat().st_uid
    assert owner == cluster.data_directory.stat().st_uid != 0


def test_commits_survive_a_crash(cluster):
    query(cluster, "CREATE TABLE survivor AS SELECT 7 AS number")

    cluster.restart("immediate")

    assert "automatic recovery" in cluster.log_path.read_text()
    assert query(cluster, "SELECT number FROM survivor") == 7


def test_a_standby_follows_and_takes_over(cluster):
    with cluster.standby() as standby:
        query(cluster, "CREATE TABLE streamed (number int)")
        wait_until(lambda: query(standby, "SELECT to_regclass('streamed')"))
        assert query(standby, "SELECT pg_is_in_recovery()")

        standby.promote()

        assert query(standby, "INSERT INTO streamed VALUES (7) RETURNING number") == 7
    assert not standby.directory.exists()


def test_nothing_is_left_after_an_error():
    with pytest.raises(psycopg.errors.DivisionByZero), Cluster.temporary() as cluster:
        query(cluster, "SELECT 1 / 0")

    assert not cluster.directory.exists()
    wait_until(lambda: not processes_using(cluster.directory))


def test_a_failed_start_names_the_cause():
    with (
        pytest.raises(LocalDatabaseError, match=r"unrecognized configuration parameter .colour"),
        Cluster.temporary(colour="blue"),
    ):
        pass


def test_a_folder_without_postgresql_is_refused(monkeypatch):
    monkeypatch.setenv("LOCALDB_BINDIR", os.curdir)

    with pytest.raises(LocalDatabaseError, match="holds no PostgreSQL"), Cluster.temporary():
        pass


def test_database_url_comes_first(monkeypatch, cluster):
    monkeypatch.setenv("DATABASE_URL", cluster.url)
    with temporary_url() as url:
        assert url == cluster.url

    monkeypatch.delenv("DATABASE_URL")
    with temporary_url() as url, psycopg.connect(url) as connection:
        assert connection.info.host != str(cluster.socket_directory)
