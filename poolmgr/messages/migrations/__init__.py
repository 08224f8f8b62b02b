"""The Alembic migrations of the tables of durable messages."""
