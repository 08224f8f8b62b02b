"""An application's own database, as seen from outside any run."""

from sqlalchemy import NullPool, create_engine

from poolmgr.batch.parallel import application


class AppDatabase:
    def __init__(self, url):
        self.url = url
        self._engine = create_engine(url.replace("postgresql:", "postgresql+psycopg:"), poolclass=NullPool)

    def execute(self, *statements):
        with self._engine.begin() as connection:
            for statement in statements:
                result = connection.exec_driver_sql(statement)
            return [tuple(row) for row in result] if result.returns_rows else None

    def fill(self, count):
        self.execute(
            "CREATE TABLE staff (id integer PRIMARY KEY, unit text, salary integer, "
            "process_instance bigint NOT NULL DEFAULT 0)",
            f"WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {count}) "
            "INSERT INTO staff SELECT i, 'U' || (i - i / 7 * 7), 100, 0 FROM n WHERE 1 = 1",
            "CREATE TABLE PS_SAL_TAO (process_instance bigint, id integer, sal integer DEFAULT 7, "
            "PRIMARY KEY (process_instance, id))",
            "CREATE UNIQUE INDEX by_id ON PS_SAL_TAO (id, process_instance, sal)",
        )

    def close(self):
        application._engine.cache_clear()
