"""A real nginx on loopback that does TLS for a plain HTTP server."""

import contextlib
import os
import socket
import subprocess

from bench.programs import find
from support.domains import wait_for
from support.ports import free_port

_BUFFERS = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")


@contextlib.contextmanager
def nginx(folder, certificate, locations):
    """Gives its port. Its log of requests is `access.log` in the folder."""
    program, port = find("nginx"), free_port()
    (folder / "nginx.conf").write_text(f"""
        daemon off; master_process off; pid nginx.pid; {"user root;" * (os.geteuid() == 0)}
        events {{}}
        http {{
            access_log access.log;
            {" ".join(f"{kind}_temp_path {kind};" for kind in _BUFFERS)}
            server {{
                listen 127.0.0.1:{port} ssl;
                ssl_certificate {certificate}; ssl_certificate_key {certificate};
                {locations}
            }}
        }}""")

    def listens():
        assert server.poll() is None, (folder / "error.log").read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([program, "-p", folder, "-c", "nginx.conf", "-e", "error.log"]) as server:
        try:
            wait_for(listens)
            yield port
        finally:
            server.kill()
