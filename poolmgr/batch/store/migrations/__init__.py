"""The Alembic migrations of the scheduler's tables."""
