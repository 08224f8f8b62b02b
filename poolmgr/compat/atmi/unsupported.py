"""The calls that poolmgr has nothing to do with. Each says so."""

from collections.abc import Callable
from typing import Any, NoReturn

from poolmgr.compat.atmi import names as n


def _lacking(what: str, *calls: str) -> list[Callable[..., NoReturn]]:
    def one(name: str) -> Callable[..., NoReturn]:
        def refuse(*_: Any, **__: Any) -> NoReturn:
            raise n.refusal("TPEPROTO", f"{name}: poolmgr does not support {what}")

        return refuse

    return list(map(one, calls))


tpbegin, tpcommit, tpabort, tpsuspend, tpresume, xaoSvcCtx = _lacking(
    "transactions", "tpbegin", "tpcommit", "tpabort", "tpsuspend", "tpresume", "xaoSvcCtx"
)
tpenqueue, tpdequeue, TPQCTL = _lacking("durable queues", "tpenqueue", "tpdequeue", "TPQCTL")
tppost, tpsubscribe = _lacking("events", "tppost", "tpsubscribe")
(tpadmcall,) = _lacking("the MIB", "tpadmcall")
tpexport, tpimport = _lacking("Oracle's format of buffers", "tpexport", "tpimport")
Fboolpr32, Fboolev32, Ffloatev32, Ffprint32, Fextread32 = _lacking(
    "FML's expressions and text format", "Fboolpr32", "Fboolev32", "Ffloatev32", "Ffprint32", "Fextread32"
)


def tpgetlev() -> int:
    """There is never a transaction."""
    return 0
