"""Creates the tables, the copies of the temporary table, and a run control for each business unit."""

import contextlib
import os
import sqlite3
import subprocess
import sys

from poolmgr.batch import Scheduler

# A journal's status is N (needs an edit), V (valid), E (in error) or P (posted). Amounts are in cents.
TABLES = """
PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS journals (
    id INTEGER PRIMARY KEY, unit TEXT NOT NULL, status TEXT NOT NULL DEFAULT 'N',
    postings INTEGER NOT NULL DEFAULT 0, process_instance INTEGER NOT NULL DEFAULT 0
);
CREATE TABLE IF NOT EXISTS lines (
    journal INTEGER, account TEXT, amount INTEGER, PRIMARY KEY (journal, account)
);
CREATE TABLE IF NOT EXISTS balances (unit TEXT, account TEXT, amount INTEGER, PRIMARY KEY (unit, account));
CREATE TABLE IF NOT EXISTS post_tao (
    process_instance INTEGER, account TEXT, amount INTEGER, PRIMARY KEY (process_instance, account)
);
"""

os.chdir(os.path.dirname(os.path.abspath(__file__)))
os.makedirs("reports", exist_ok=True)
with contextlib.closing(sqlite3.connect("ledger.db")) as books:
    books.executescript(TABLES)
subprocess.run([sys.executable, "-m", "poolmgr", "tables", "build", "--batch", "batch.yaml"], check=True)
with Scheduler("batch.yaml") as scheduler:
    for unit in ("US01", "EU02"):
        scheduler.save_run_control(unit, {"unit": unit}, user="scheduler", autopilot=True)
