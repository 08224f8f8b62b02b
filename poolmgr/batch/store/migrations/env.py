"""What Alembic runs for a migration."""

from alembic import context

from poolmgr.batch.store.schema import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
