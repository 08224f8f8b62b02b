"""Alembic runs this script to migrate, inside the transaction that the store has begun."""

from alembic import context

context.configure(**context.config.attributes)
context.run_migrations()
