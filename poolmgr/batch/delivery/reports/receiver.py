"""The web server of an HTTP node: it takes uploads, and shows the reports."""

import re
import secrets
from collections.abc import Iterator
from http import HTTPStatus

from cheroot import wsgi
from flask import Flask, Response, render_template_string, request, send_file
from werkzeug.datastructures import WWWAuthenticate
from werkzeug.exceptions import BadRequest, HTTPException, NotFound, PreconditionFailed, Unauthorized

from poolmgr.batch.definitions.model.delivery import ReportNode, Secret
from poolmgr.batch.delivery.reports.report_file import BLOCK, digest_of
from poolmgr.batch.delivery.reports.repository import Repository
from poolmgr.errors import Error
from poolmgr.webserver import listening

_INDEX = """<!doctype html>
<html lang="en"><meta charset="utf-8"><title>Request {{ instance }}</title>
<h1>Request {{ instance }}</h1>
<ul>{% for name, size in files %}
<li><a href="./{{ name | urlencode }}">{{ name }}</a>, {{ size | filesizeformat }}{% endfor %}
</ul></html>
"""


def server(node: ReportNode, host: str, port: int) -> wsgi.Server:
    """It is listening, and is yet to `serve`."""
    if not node.protocol.startswith("http") or not node.path:
        raise Error(f"a receiver is for an http or https node that has a `path`, which {node.name} is not")
    try:
        application = _application(node, Repository(node.path))
        return listening(application, host, port, int(node.timeout) + 1, node.certificate, node.key)
    except OSError as error:
        raise Error(f"cannot start the receiver of {node.name} on {host}:{port}: {error}") from None


def _application(node: ReportNode, repository: Repository) -> Flask:
    app = Flask(__name__, static_folder=None)
    poster, viewer = _login(node.user, node.password), _login(node.viewer_user, node.viewer_password)
    view = f"/psreports/{node.site}/<int:instance>/"

    @app.before_request
    def authenticate() -> None:
        login, given = poster if request.method == "POST" else viewer or poster, request.authorization
        if login and not (
            given and secrets.compare_digest(f"{given.username}:{given.password}".encode(), login)
        ):
            raise Unauthorized(
                "the user or the password is wrong",
                www_authenticate=WWWAuthenticate("basic", {"realm": node.site}),
            )

    @app.post(f"/SchedulerTransfer/{node.site}/<int:instance>/<path:name>")
    def upload(instance: int, name: str) -> Response:
        offset, length = (int(_header(key, "[0-9]{1,18}")) for key in ("Upload-Offset", "Upload-Length"))
        digest = _header("Upload-SHA256", "[0-9a-f]{64}")
        target = repository.path(instance, name)
        if request.headers.get("Upload-Replace") == "no" and target.is_file() and digest_of(target) != digest:
            raise PreconditionFailed("a different file has that name")
        size = repository.receive(target, digest, length, offset, _blocks())
        if size is None:
            return Response(status=HTTPStatus.CREATED, headers={"Upload-SHA256": digest})
        return Response(status=HTTPStatus.ACCEPTED, headers={"Upload-Offset": str(size)})

    @app.get(view)
    def index(instance: int, subfolder: str = "") -> str:
        folder = repository.path(instance, subfolder)
        files = [
            (path.relative_to(folder).as_posix(), path.stat().st_size)
            for path in sorted(folder.rglob("*"))
            if path.is_file()
        ]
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
        return Response(
            f"{error.strerror or error}\n", HTTPStatus.INSUFFICIENT_STORAGE, mimetype="text/plain"
        )

    @app.after_request
    def close(response: Response) -> Response:
        try:
            for _ in _blocks():  # the server would read what is left into memory at one go
                pass
        except (HTTPException, OSError):
            response.status_code = HTTPStatus.REQUEST_ENTITY_TOO_LARGE  # which makes it hang up instead
        # A report is whatever a process wrote, and must not act with the viewer's login.
        response.headers["Content-Security-Policy"] = "sandbox allow-downloads"
        response.headers["X-Content-Type-Options"] = "nosniff"
        return response

    return app


def _login(user: str | None, password: Secret | None) -> bytes | None:
    return f"{user}:{password.reveal()}".encode() if password else None


def _header(name: str, pattern: str) -> str:
    if not re.fullmatch(pattern, value := request.headers.get(name, "")):
        raise BadRequest(f"the header {name} is missing or malformed")
    return value


def _blocks() -> Iterator[bytes]:
    while block := request.stream.read(BLOCK):
        yield block
