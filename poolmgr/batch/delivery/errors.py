"""Decides which failed deliveries are retried, and which certificates a delivery trusts."""

import contextlib
import email.utils
import os
import ssl
import time
from collections.abc import Collection
from datetime import UTC

import certifi
import httpx

from poolmgr.errors import Error

# Where Debian, Red Hat, SUSE and Alpine keep their CAs. A Python from conda looks only at its own.
_SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)
_TEMPORARY_CLIENT_ERRORS = (408, 409, 421, 423, 425, 429)
_PERMANENT_SERVER_ERRORS = (501, 505)
_LONGEST_RETRY_AFTER = 86400.0


class DeliveryError(Error):
    """A failed delivery. Unless it is permanent, it is retried after at least `retry_after` seconds."""

    def __init__(self, message: str, *, permanent: bool = False, retry_after: float = 0.0) -> None:
        super().__init__(message)
        self.permanent, self.retry_after = permanent, retry_after


def tls_context(ca_file: str | None) -> ssl.SSLContext:
    """Return a context that trusts the CAs in the file, or else the system's and certifi's."""
    try:
        context = ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise Error(f"cannot use the ca_file {ca_file}: {error.strerror}") from None
    if not ca_file:
        loaded = os.path.realpath(ssl.get_default_verify_paths().cafile or "")
        for bundle in {*map(os.path.realpath, (*_SYSTEM_BUNDLES, certifi.where()))} - {loaded}:
            with contextlib.suppress(OSError):
                context.load_verify_locations(bundle)
    return context


def http_error(message: str, reply: httpx.Response, temporary: Collection[int] = ()) -> DeliveryError:
    """Return the error for a failed reply. `temporary` has further statuses that a retry may cure."""
    status, wait = reply.status_code, retry_after(reply.headers.get("Retry-After", ""), time.time())
    if status >= 500:
        permanent = status in _PERMANENT_SERVER_ERRORS
    else:
        permanent = status >= 300 and status not in (*_TEMPORARY_CLIENT_ERRORS, *temporary)
    return DeliveryError(message, permanent=permanent and not wait, retry_after=wait)


def retry_after(header: str, now: float) -> float:
    """Return the seconds that a Retry-After header asks for, up to a day. A malformed one asks for none."""
    try:
        if header.isdecimal():
            seconds = float(header)
        else:
            date = email.utils.parsedate_to_datetime(header)
            seconds = date.replace(tzinfo=date.tzinfo or UTC).timestamp() - now
    except (ValueError, OverflowError):
        return 0.0
    return max(0.0, min(seconds, _LONGEST_RETRY_AFTER))
