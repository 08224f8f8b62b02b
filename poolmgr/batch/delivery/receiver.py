"""The web server of an HTTP node: it takes uploads, and shows the reports."""

import contextlib
import fcntl
import hashlib
import os
import re
import secrets
import shutil
import time
from collections.abc import Iterator
from http import HTTPStatus
from pathlib import Path

from cheroot import wsgi
from flask import Flask, Response, abort, render_template_string, request, send_file
from werkzeug.datastructures import WWWAuthenticate
from werkzeug.exceptions import HTTPException, NotFound, Unauthorized

from poolmgr.batch.definitions.model.delivery import ReportNode, Secret
from poolmgr.batch.delivery.transfer import BLOCK_SIZE, digest_of, publish
from poolmgr.errors import Error
from poolmgr.webserver import listening

_ABANDONED_AFTER = 7 * 86400  # seconds for which an unfinished upload is kept
_INDEX = """<!doctype html>
<html lang="en"><meta charset="utf-8"><title>Request {{ instance }}</title>
<h1>Request {{ instance }}</h1>
<ul>{% for name, size in files %}
<li><a href="./{{ name | urlencode }}">{{ name }}</a>, {{ size | filesizeformat }}{% endfor %}
</ul></html>
"""


def server(node: ReportNode, host: str, port: int) -> wsgi.Server:
    """Return a server that is listening. The caller calls its `serve`."""
    if not node.protocol.startswith("http") or not node.path:
        raise Error(f"a receiver is for an http or https node that has a `path`, which {node.name} is not")
    try:
        application = _application(node, _Repository(node.path))
        return listening(application, host, port, int(node.timeout) + 1, node.certificate, node.key)
    except OSError as error:
        raise Error(f"cannot start the receiver of {node.name} on {host}:{port}: {error}") from None


class _Repository:
    """The receiver's folder. No name leads out of it, and a file appears only when it is complete."""

    def __init__(self, folder: str) -> None:
        self._root = Path(folder).resolve()
        self._incoming = self._root / ".incoming"
        self._incoming.mkdir(parents=True, exist_ok=True)

    def path(self, instance: int, name: str = "") -> Path:
        parts = name.split("/") if name else []
        legal = name.isprintable() and all(it[:1] not in ("", ".") and len(it.encode()) < 256 for it in parts)
        path = self._root.joinpath(str(instance), *parts)
        if legal and "\\" not in name and len(str(path)) < 1024 and path.resolve().is_relative_to(self._root):
            return path
        raise NotFound("that cannot be the name of a report")

    def receive(self, target: Path, digest: str, length: int, offset: int) -> int | None:
        """Append the request's body if its offset is right. Return the size so far, or None if published."""
        part = self._incoming / hashlib.sha256(f"{target} {length} {digest}".encode()).hexdigest()
        with part.open("ab", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            if not (part.exists() and os.path.samestat(part.stat(), os.fstat(file.fileno()))):
                abort(HTTPStatus.CONFLICT, "another upload of it has just ended")
            size = file.seek(0, os.SEEK_END)
            same_size = target.is_file() and target.stat().st_size == length
            if not size and same_size and digest_of(target) == digest:
                part.unlink()
                return None
            if length - size > shutil.disk_usage(self._root).free:
                abort(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, "the receiver's disk has no room for it")
            for block in _blocks() if offset == size else ():
                if (size := size + len(block)) > length:
                    break
                file.write(block)
            if size < length:
                return size
            if size > length or digest_of(part) != digest:
                part.unlink()
                cause = "what arrived has another length or hash, and has been thrown away"
                abort(HTTPStatus.UNPROCESSABLE_ENTITY, cause)
            publish(part, target)
        for other in self._incoming.iterdir():
            with contextlib.suppress(FileNotFoundError):
                if other.stat().st_mtime < time.time() - _ABANDONED_AFTER:
                    other.unlink()
        return None


def _application(node: ReportNode, repository: _Repository) -> Flask:
    app = Flask(__name__, static_folder=None)
    poster, viewer = _login(node.user, node.password), _login(node.viewer_user, node.viewer_password)
    view = f"/psreports/{node.site}/<int:instance>/"

    @app.before_request
    def authenticate() -> None:
        login, given = poster if request.method == "POST" else viewer or poster, request.authorization
        offered = f"{given.username}:{given.password}".encode() if given else b""
        if login and not secrets.compare_digest(offered, login):
            challenge = WWWAuthenticate("basic", {"realm": node.site})
            raise Unauthorized("the user or the password is wrong", www_authenticate=challenge)

    @app.post(f"/SchedulerTransfer/{node.site}/<int:instance>/<path:name>")
    def upload(instance: int, name: str) -> Response:
        offset, length = (int(_header(key, "[0-9]{1,18}")) for key in ("Upload-Offset", "Upload-Length"))
        digest = _header("Upload-SHA256", "[0-9a-f]{64}")
        target = repository.path(instance, name)
        if request.headers.get("Upload-Replace") == "no" and target.is_file() and digest_of(target) != digest:
            abort(HTTPStatus.PRECONDITION_FAILED, "a different file has that name")
        size = repository.receive(target, digest, length, offset)
        if size is None:
            return Response(status=HTTPStatus.CREATED, headers={"Upload-SHA256": digest})
        return Response(status=HTTPStatus.ACCEPTED, headers={"Upload-Offset": str(size)})

    @app.get(view)
    def index(instance: int, subfolder: str = "") -> str:
        folder = repository.path(instance, subfolder)
        paths = filter(Path.is_file, sorted(folder.rglob("*")))
        files = [(path.relative_to(folder).as_posix(), path.stat().st_size) for path in paths]
        if not files:
            raise NotFound(f"request {instance} has posted nothing")
        return render_template_string(_INDEX, instance=instance, files=files)

    @app.get(f"{view}<path:name>")
    def report(instance: int, name: str) -> Response | str:
        if name.endswith("/"):
            return index(instance, name.removesuffix("/"))
        if not (path := repository.path(instance, name)).is_file():
            raise NotFound("there is no such report")
        return send_file(path)

    @app.errorhandler(HTTPException)
    def refuse(error: HTTPException) -> Response:
        headers = [pair for pair in error.get_headers() if pair[0] != "Content-Type"]
        return Response(f"{error.description}\n", error.code, headers, "text/plain")

    @app.errorhandler(OSError)
    def fail(error: OSError) -> Response:
        return Response(f"{error.strerror or error}\n", HTTPStatus.INSUFFICIENT_STORAGE, None, "text/plain")

    @app.after_request
    def close(response: Response) -> Response:
        try:
            for _ in _blocks():  # Otherwise the server would read the rest into memory all at once.
                pass
        except (HTTPException, OSError):
            response.status_code = HTTPStatus.REQUEST_ENTITY_TOO_LARGE  # The server then disconnects.
        # A report is whatever a process wrote, and must not act with the viewer's login.
        response.headers["Content-Security-Policy"] = "sandbox allow-downloads"
        response.headers["X-Content-Type-Options"] = "nosniff"
        return response

    return app


def _login(user: str | None, password: Secret | None) -> bytes | None:
    return f"{user}:{password.reveal()}".encode() if password else None


def _header(name: str, pattern: str) -> str:
    if not re.fullmatch(pattern, value := request.headers.get(name, "")):
        abort(HTTPStatus.BAD_REQUEST, f"the header {name} is missing or malformed")
    return value


def _blocks() -> Iterator[bytes]:
    while block := request.stream.read(BLOCK_SIZE):
        yield block
