"""The exceptions that programs see, and the codes that they carry."""

from enum import StrEnum
from typing import Any

SHUTTING_DOWN = "the domain is shutting down"  # Clients know this refusal by its text, so it must not change.


class Code(StrEnum):
    """Why a call failed, by Tuxedo's names."""

    TPEBADDESC = "TPEBADDESC"
    TPEBLOCK = "TPEBLOCK"
    TPEINVAL = "TPEINVAL"
    TPEITYPE = "TPEITYPE"
    TPELIMIT = "TPELIMIT"
    TPENOENT = "TPENOENT"
    TPEOTYPE = "TPEOTYPE"
    TPEPERM = "TPEPERM"
    TPEPROTO = "TPEPROTO"
    TPESVCERR = "TPESVCERR"
    TPESVCFAIL = "TPESVCFAIL"
    TPESYSTEM = "TPESYSTEM"
    TPETIME = "TPETIME"


class Outcome(StrEnum):
    """Whether the service ran, for a call that failed."""

    NOT_RUN = "not_run"
    FAILED = "failed"
    UNKNOWN = "unknown"


class Error(Exception):
    """The base class of poolmgr's exceptions."""


class Refused(Error):
    """A command or an operation failed. `detail` is a server's own explanation, such as its traceback."""

    def __init__(self, message: str, detail: str = "") -> None:
        super().__init__(message)
        self.detail = detail


class CallError(Error):
    """A call ended without a reply.

    `outcome` is "not_run" (safe to send again), "failed" (it ran) or "unknown" (it may have run).
    `data` and `rcode` are those of the service's ServiceFailure.
    `request` is the request's id in the domain's log, or None if that is not known.
    """

    def __init__(
        self,
        code: str,
        outcome: str,
        message: str,
        data: Any = None,
        rcode: int = 0,
        request: int | None = None,
    ) -> None:
        self.code = str(code)
        self.outcome = str(outcome)
        self.message = message
        self.data = data
        self.rcode = rcode
        self.request = request
        super().__init__(self.code, self.outcome, message)

    def __str__(self) -> str:
        return f"{self.code} ({self.outcome}): {self.message}"


class ServiceFailure(Error):
    """Raised by a service to refuse a request. The caller gets TPESVCFAIL, with `data` and `rcode`."""

    def __init__(self, data: Any = None, rcode: int = 0) -> None:
        if not isinstance(rcode, int) or not -(2**63) <= rcode < 2**63:
            raise TypeError(f"rcode must be a 64-bit integer, not {rcode!r}")
        super().__init__(data, rcode)
        self.data = data
        self.rcode = int(rcode)
