#!/usr/bin/env python3
"""A sample client of the bank."""

import tuxedo as t

for account in (1234, 7777):
    _, _, reply = t.tpcall("ADJUST", {"ACCOUNT": account, "AMOUNT": 100})
    print(f"opened {account} at the {reply['BRANCH'][0]} branch")

for amount in (30, 500):
    rval, _, reply = t.tpcall("TRANSFER", {"ACCOUNT": [1234, 7777], "AMOUNT": amount})
    print(f"moving {amount}:", reply["REASON"][0] if rval else f"7777 now has {reply['BALANCE'][0]}")

cd = t.tpconnect("STATEMENT", {"ACCOUNT": 1234}, t.TPRECVONLY)
while not (message := t.tprecv(cd)).revent:
    print(f"1234: {message.data['AMOUNT'][0]:+}")
print(f"1234 has {message.data['BALANCE'][0]}")
