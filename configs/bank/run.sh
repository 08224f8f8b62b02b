#!/bin/sh
# Builds and runs a small bank with Tuxedo's commands alone. To get those from poolmgr, first:
#
#   poolmgr shims ~/tm && export PATH=~/tm:$PATH PYTHONPATH=~/tm
set -e
cd "$(dirname "$0")"
export TUXCONFIG="$PWD/tuxconfig" FIELDTBLS32=bank.flds FLDTBLDIR32="$PWD"

tmloadcf -y ubbconfig
tmboot -y
trap 'tmshutdown -y' EXIT

./client.py
echo psc | tmadmin
echo "waiting for a teller: $(echo pq | tmadmin | awk '$2 == "TELLERQ" {print $5}')"
