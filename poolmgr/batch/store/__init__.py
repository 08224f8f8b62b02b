"""The database, which is the scheduler's one source of truth."""
