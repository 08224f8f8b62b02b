"""Stands in for a chat service: it prints each notice, which `poolmgr logs pager` then shows."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import poolmgr


class Hook(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        notice = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        print("notice:", notice["text"].splitlines()[0])
        self.send_response_only(204)
        self.end_headers()


@poolmgr.background
def listen(stopping: threading.Event) -> None:
    with HTTPServer(("127.0.0.1", 8071), Hook) as server:
        server.timeout = 0.2
        while not stopping.is_set():
            server.handle_request()
