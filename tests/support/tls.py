"""Servers whose certificate, for `localhost` alone, comes from a private authority."""

import os
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psycopg
import trustme

from executor.embedded import Cluster
from tests.support.servers import RabbitServer, RedisServer, free_port, wait_until


@contextmanager
def certificates():
    """A folder with `ca.pem`, `other-ca.pem`, and `server.pem` and `client.pem` with their keys."""
    with tempfile.TemporaryDirectory() as name:
        folder, authority = Path(name), trustme.CA()
        authority.cert_pem.write_to_path(folder / "ca.pem")
        trustme.CA().cert_pem.write_to_path(folder / "other-ca.pem")
        for file, host in (("server.pem", "localhost"), ("client.pem", "client")):
            authority.issue_cert(host).private_key_and_cert_chain_pem.write_to_path(folder / file)
        yield folder


@contextmanager
def tls_postgres(directory, certificates):
    """The URL, with its password, of a server that refuses TCP connections without TLS."""
    cluster = Cluster(directory, port=free_port())
    url = cluster.start()
    try:
        data = Path(directory) / "postgres/data"
        key = Path(shutil.copy(certificates / "server.pem", data))
        key.chmod(0o600)
        os.chown(key, data.stat().st_uid, -1)
        with open(data / "postgresql.conf", "a") as settings:
            settings.write("ssl = on\nssl_cert_file = 'server.pem'\nssl_key_file = 'server.pem'\n")
        with psycopg.connect(url, autocommit=True) as admin:
            (data / "pg_hba.conf").write_text("local all all trust\nhostssl all all 127.0.0.1/32 scram-sha-256\n")
            admin.execute("SELECT pg_reload_conf()")
            wait_until(lambda: admin.execute("SHOW ssl").fetchone() == ("on",))
        yield url
    finally:
        cluster.stop()


class TlsRedis(RedisServer):
    """`url` is plain, for looking at the far side."""

    def __init__(self, directory, certificates):
        super().__init__(directory)
        self._certificates, self._tls_port = certificates, free_port()
        self.tls_url = f"rediss://localhost:{self._tls_port}/0"

    def _spawn(self):
        (self.directory / "redis.conf").write_text(
            f'bind 127.0.0.1\nport {self.port}\nsave ""\ntls-port {self._tls_port}\ntls-auth-clients optional\n'
            f"tls-cert-file {self._certificates}/server.pem\ntls-key-file {self._certificates}/server.pem\n"
            f"tls-ca-cert-file {self._certificates}/ca.pem\n"
        )
        return self._run(self.executable, self.directory / "redis.conf", cwd=self.data)


class TlsRabbit(RabbitServer):
    def __init__(self, directory, certificates):
        super().__init__(directory)
        self._certificates, self._tls_port = certificates, free_port()
        self.tls_url = f"amqps://guest:guest@localhost:{self._tls_port}//"

    def _run(self, *command, **options):
        if command[0] == self.executable:  # its settings have just been written
            with open(self.directory / "rabbitmq.conf", "a") as settings:
                settings.write(
                    f"listeners.ssl.1 = 127.0.0.1:{self._tls_port}\nssl_options.verify = verify_peer\n"
                    f"ssl_options.certfile = {self._certificates}/server.pem\n"
                    f"ssl_options.keyfile = {self._certificates}/server.pem\n"
                    f"ssl_options.cacertfile = {self._certificates}/ca.pem\nssl_options.fail_if_no_peer_cert = false\n"
                )
        return super()._run(*command, **options)

    def _answers(self, probe):
        return "Server startup complete" in (self.directory / "log").read_text()
