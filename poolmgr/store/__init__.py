"""Connections, transactions, migrations and change notifications, on SQLite and PostgreSQL.

This package defines no tables. Each of its users subclasses `database.Store` and gives it a `Schema`.
"""
