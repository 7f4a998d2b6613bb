"""One real PostgreSQL server for the test session, and an empty database on it for each test."""

import uuid

import psycopg
import pytest

from patchwatt.pipeline.database.postgres import Server


@pytest.fixture(scope="session")
def postgres_server(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("postgres"))
    try:
        server.start()
        with psycopg.connect(server.url("postgres"), autocommit=True) as connection:
            connection.execute("alter system set fsync = off")
            connection.execute("select pg_reload_conf()")
        yield server
    finally:
        server.stop()


@pytest.fixture
def database_url(postgres_server):
    name = f"test_{uuid.uuid4().hex}"
    with psycopg.connect(postgres_server.url("postgres"), autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
        yield postgres_server.url(name)
        connection.execute(f"DROP DATABASE {name} WITH (FORCE)")
