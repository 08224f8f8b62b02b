"""The HTTP server that the console and the report receiver run on."""

import ssl
import sys
import urllib.parse
from typing import Any

from cheroot import wsgi
from cheroot.ssl.builtin import BuiltinSSLAdapter
from flask import Flask, Response
from werkzeug.middleware.proxy_fix import ProxyFix

_THREADS = 32


class _Tls(BuiltinSSLAdapter):
    """Leaves the TLS handshake to a worker thread, so that one silent client cannot block all others."""

    def wrap(self, sock: Any) -> Any:
        secured = self.context.wrap_socket(sock, server_side=True, do_handshake_on_connect=False)
        return secured, {"wsgi.url_scheme": "https"}


class _Server(wsgi.Server):
    expiration_interval = 0.1  # this is also the longest delay before the server notices a stop

    def error_log(self, msg: str = "", level: int = 20, traceback: bool = False) -> None:
        """Log an error, unless it is a TLS failure, such as a client that rejects the certificate."""
        if not isinstance(sys.exception(), ssl.SSLError):
            super().error_log(msg, level, traceback)


def _redirect_by_path(response: Response) -> Response:
    """Strip a redirect to its path. Behind a proxy, only the browser knows the scheme, host and port."""
    if response.location:
        target = urllib.parse.urlsplit(response.location)
        response.location = urllib.parse.urlunsplit(("", "", "/" + target.path.lstrip("/"), *target[3:]))
    return response


def listening(
    application: Flask, host: str, port: int, timeout: int, certificate: str | None, key: str | None
) -> wsgi.Server:
    """Return a server that is listening. The caller must then call `serve`. Raises OSError."""
    application.after_request(_redirect_by_path)
    # These headers affect only the response to their sender. X-Forwarded-For could falsify the log.
    proxied = ProxyFix(application, x_for=0, x_proto=1, x_host=1, x_port=1, x_prefix=1)
    server = _Server((host, port), proxied, _THREADS, timeout=timeout)
    if certificate and key:
        server.ssl_adapter = _Tls(certificate, key)
    server.max_request_header_size = 2**16
    server.prepare()
    return server
