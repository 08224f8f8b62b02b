#!/usr/bin/env python3
"""Moves money between accounts, in any branches. It runs in threads."""

import sys

import tuxedo as t


class Teller:
    def TRANSFER(self, request):
        (source, target), (amount,) = request["ACCOUNT"], request["AMOUNT"]
        rval, rcode, reply = t.tpcall("ADJUST", {"ACCOUNT": source, "AMOUNT": -amount})
        if rval == t.TPESVCFAIL:
            return t.tpreturn(t.TPFAIL, rcode, reply)
        return t.tpforward("ADJUST", {"ACCOUNT": target, "AMOUNT": amount})


if __name__ == "__main__":
    t.run(Teller(), sys.argv)
