"""nginx, configured from the deployment page, and PgBouncer."""

from tests.packaging.documents import deployment_block
from tests.support.processes import Process
from tests.support.programs import find_program
from tests.support.servers import DatabaseServer, Server


class Nginx(Server):
    """`changes` replaces parts of the documented block."""

    def __init__(self, ports, static_root, changes=None):
        super().__init__()
        self.url = f"http://127.0.0.1:{self.port}"
        local = {
            "listen 80;": f"listen 127.0.0.1:{self.port};",
            "127.0.0.1:8001": f"127.0.0.1:{ports[0]}",
            "127.0.0.1:8002": f"127.0.0.1:{ports[-1]}",
            "/srv/mysite/static": static_root,
        }
        self.block = deployment_block("nginx.conf", local | (changes or {}))

    def launch(self):
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        temporary = "".join(f"{kind}_temp_path {self.directory / kind};" for kind in kinds)
        (path := self.directory / "nginx.conf").write_text(
            f"daemon off; master_process off; pid {self.directory}/pid; events {{}}\n"
            f"http {{ access_log off; types {{ text/javascript js; text/css css; }} {temporary}\n"
            f"{self.block}}}"
        )
        return Process(find_program("nginx", package="nginx-light"), "-e", "stderr", "-c", path)


class PgBouncer(DatabaseServer):
    """In transaction mode. It hands out its few connections in turn, so leaning on a session shows."""

    def __init__(self, postgresql):
        super().__init__()
        (self.directory / "users").write_text('"postgres" ""\n')
        (self.directory / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={postgresql.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = trust\nauth_file = users\nlog_connections = 0\nlog_disconnections = 0\n"
            "pool_mode = transaction\ndefault_pool_size = 4\nserver_round_robin = 1\n"
        )

    def launch(self):
        return Process(
            find_program("pgbouncer", package="pgbouncer"), "pgbouncer.ini", **self.process_options
        )
