#!/usr/bin/env python3
"""Keeps one branch's accounts. They are in memory, so a restart empties them."""

import getopt
import sys
from collections import defaultdict

import tuxedo as t


class Branch:
    def tpsvrinit(self, args):
        self.name = dict(getopt.getopt(args[args.index("--") + 1 :], "b:")[0])["-b"]
        self.entries = defaultdict(list)
        t.tpadvertise("ADJUST")
        t.tpadvertise("HISTORY")
        t.userlog(f"the {self.name} branch is open")
        return 0

    def ADJUST(self, request):
        entries, amount = self.entries[request["ACCOUNT"][0]], request["AMOUNT"][0]
        if sum(entries) + amount < 0:
            return t.tpreturn(t.TPFAIL, 1, {"REASON": "insufficient funds"})
        entries.append(amount)
        return t.tpreturn(t.TPSUCCESS, 0, {"BALANCE": sum(entries), "BRANCH": self.name})

    def HISTORY(self, request):
        t.tpreturn(t.TPSUCCESS, 0, {"AMOUNT": self.entries[request["ACCOUNT"][0]]})


if __name__ == "__main__":
    t.run(Branch(), sys.argv)
