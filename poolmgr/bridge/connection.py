"""The bridge's connection to NATS. Each is new, so that nothing buffered by an old one is ever sent."""

import asyncio
import contextlib
import hashlib
import random
import ssl
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from poolmgr.bridge.peers import EVERYONE
from poolmgr.errors import Error, Refused

try:
    from nats.aio.client import Client
    from nats.aio.msg import Msg
    from nats.errors import MaxPayloadError, NoServersError
    from uvloop import run as run
except ImportError:
    raise Error('NATS needs its client: install poolmgr with `pip install ".[nats]"`') from None

_ATTEMPT_LIMIT = 1.0
_FLUSH_LIMIT = 2
_RETRY_DELAY = 0.2
_OVERHEAD = 4096  # bytes of a message that are not its piece of payload
_MAX_PIECE = 2**18


class Nats:
    def __init__(self, domain: str, id: str, urls: list[str], credentials: str, authorities: str) -> None:
        self._prefix = f"poolmgr.{hashlib.sha256(domain.encode()).hexdigest()[:20]}"
        self._id = id
        self._urls = random.sample(urls, len(urls))
        self._credentials = credentials or None
        if credentials and "BEGIN NATS USER JWT" not in Path(credentials).read_text(errors="replace"):
            raise Refused(f"NATSCREDS: {credentials} is not a file of NATS credentials, as `nsc` writes them")
        try:
            self._tls = ssl.create_default_context(cafile=authorities) if authorities else None
        except ssl.SSLError:
            raise Refused(f"NATSCA: {authorities} holds no certificate in PEM form") from None
        self._client: Client | None = None
        self._closed = asyncio.Event()
        self._outbox: asyncio.Queue[tuple[str, bytes]] = asyncio.Queue()
        self.on_message: Callable[[bytes], Awaitable[None]]
        self.on_change: Callable[[int, str | None], None]  # the most payload in a frame, and any problem

    def publish(self, to: str, data: bytes) -> None:
        self._outbox.put_nowait((f"{self._prefix}.{to}", data))

    async def connect(self) -> None:
        """Try each server once. Raises Refused if all fail on credentials or certificates, else Error."""
        problems, is_hopeless = [], True
        for _ in self._urls:
            self._urls.append(url := self._urls.pop(0))
            try:
                await self._connect_to(url)
                return
            except Exception as error:
                reason = str(error) or "it does not answer"
                is_hopeless &= isinstance(error, ssl.SSLError | ImportError) or any(
                    word in reason.lower() for word in ("authorization", "secure connection", "credentials")
                )
                parts = urlsplit(url)
                reason = reason.replace(url, "its URL").replace(
                    parts.netloc, "its address" if parts.username else parts.netloc
                )
                problems.append(f"NATS at {parts.hostname}:{parts.port or 4222} has failed ({reason})")
        raise (Refused if is_hopeless else Error)("; ".join(problems))

    async def keep_connected(self) -> None:
        while True:
            if self._client is not None:
                writer = asyncio.create_task(self._write(self._client))
                await self._closed.wait()
                writer.cancel()
                self._client = None
                self.on_change(0, None)
            try:
                await self.connect()
            except Error as error:
                self.on_change(0, str(error))
                await asyncio.sleep(_RETRY_DELAY)

    async def close(self) -> None:
        if self._client is not None:
            with contextlib.suppress(Exception):
                await asyncio.wait_for(self._outbox.join(), _FLUSH_LIMIT)
                await self._client.flush(_FLUSH_LIMIT)
                await self._client.close()

    async def _connect_to(self, url: str) -> None:
        client, closed, errors = Client(), asyncio.Event(), list[Exception]()

        async def note_end() -> None:
            closed.set()

        async def note_error(error: Exception) -> None:
            """Only a failure to connect matters. A lost message shows as a gap."""
            errors[:] = [error]

        async def receive(message: Msg) -> None:
            await self.on_message(message.data)

        options: dict[str, Any] = {
            "allow_reconnect": False,
            "max_reconnect_attempts": 1,  # These two apply to the first connection too.
            "reconnect_time_wait": 0,
            "connect_timeout": _ATTEMPT_LIMIT,
            "no_echo": True,
            "ping_interval": 0.5,
            "max_outstanding_pings": 3,
            "user_credentials": self._credentials,
        }
        if url.startswith("tls:") or self._tls:
            options["tls"] = self._tls or ssl.create_default_context()
        try:
            await client.connect(
                [url], error_cb=note_error, disconnected_cb=note_end, closed_cb=note_end, **options
            )
            for subject in (EVERYONE, self._id):
                await client.subscribe(f"{self._prefix}.{subject}", cb=receive)
            await client.flush(_FLUSH_LIMIT)
        except Exception as error:
            cause = errors[0] if errors and isinstance(error, NoServersError) else error
            with contextlib.suppress(Exception):
                await client.close()
            raise cause from None
        self._client, self._closed, self._outbox = client, closed, asyncio.Queue()
        self.on_change(min(_MAX_PIECE, client.max_payload - _OVERHEAD), None)

    async def _write(self, client: Client) -> None:
        outbox = self._outbox
        while True:
            subject, data = await outbox.get()
            try:
                await client.publish(subject, data)
            except MaxPayloadError:
                print(f"error: a message of {len(data)} bytes is too large for NATS; raise its max_payload")
            except Exception:  # the connection has gone, and the other end notices the gap
                pass
            outbox.task_done()
