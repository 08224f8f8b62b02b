"""ATMI, as the `tuxedo` package spells it. docs/tuxedo.md lists what each call does here."""

# ruff: noqa: F401, F403
from poolmgr.compat.atmi.buffers import Fldid32, Fldno32, Fldtype32, Fmkfldid32, Fname32
from poolmgr.compat.atmi.calling import (
    TpReply,
    tpacall,
    tpcall,
    tpcancel,
    tpgblktime,
    tpgetrply,
    tpinit,
    tpsblktime,
    tpsprio,
    tpterm,
    userlog,
)
from poolmgr.compat.atmi.conversing import TpEvent, tpconnect, tpdiscon, tprecv, tpsend
from poolmgr.compat.atmi.names import *
from poolmgr.compat.atmi.serving import run, tpadvertise, tpadvertisex, tpforward, tpreturn, tpunadvertise
from poolmgr.compat.atmi.unsupported import (
    TPQCTL,
    Fboolev32,
    Fboolpr32,
    Fextread32,
    Ffloatev32,
    Ffprint32,
    tpabort,
    tpadmcall,
    tpbegin,
    tpcommit,
    tpdequeue,
    tpenqueue,
    tpexport,
    tpgetlev,
    tpimport,
    tppost,
    tpresume,
    tpsubscribe,
    tpsuspend,
    xaoSvcCtx,
)

tpappthrinit, tpappthrterm = tpinit, tpterm

__all__ = [
    name
    for name in dir()
    if name.startswith(("tp", "Tp", "TP", "F", "BAD", "X", "xao", "Q", "MIB", "TA"))
    or name in ("run", "userlog")
]
