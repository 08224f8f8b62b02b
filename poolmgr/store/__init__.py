"""Connections, transactions and change notices on SQLite and PostgreSQL."""
