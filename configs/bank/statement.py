#!/usr/bin/env python3
"""Sends an account's entries one by one, in a conversation."""

import sys

import tuxedo as t


class Statements:
    def tpsvrinit(self, args):
        t.tpadvertise("STATEMENT")
        return 0

    def STATEMENT(self, request, cd):
        entries = t.tpcall("HISTORY", request).data.get("AMOUNT", [])
        for amount in entries:
            t.tpsend(cd, {"AMOUNT": amount})
        t.tpreturn(t.TPSUCCESS, 0, {"BALANCE": sum(entries)})


if __name__ == "__main__":
    t.run(Statements(), sys.argv)
