"""Meta-SQL after each kind of string and comment, as the real databases read them."""

import pytest

INSIDE = "%ProcessInstance :x"
BOTH = [
    (f"'it''s {INSIDE}'", f"it's {INSIDE}"),
    (r"'\'", "\\"),
    ('1 AS "it\'s"', 1),
    ("1 -- it's :x\n", 1),
    ("1 /* it's :x */", 1),
]
OWN = {
    "sqlite": [("1 AS [it's :x]", 1), ("1 AS `it's :x`", 1), ("1 /* /* it's */", 1), ("1 AS a$b$", 1)],
    "postgresql": [
        (rf"E'it\'s {INSIDE}'", f"it's {INSIDE}"),
        (r"e'\\'", "\\"),
        (r"E'a''b\'\:x'", "a'b':x"),
        ("E'a' -- it's\n 'b\\'c'", "ab'c"),
        (r"name'\'", "\\"),
        (r"'a' LIKE'a' ESCAPE'\'", True),
        (r"U&'\0041'", "A"),
        (f"$$it's {INSIDE}$$", f"it's {INSIDE}"),
        (f"$é1$ $$ ' $É1$ -- {INSIDE}$é1$", f" $$ ' $É1$ -- {INSIDE}"),
        ("$$$$", ""),
        ("$$:x$$::text", ":x"),
        ("1 AS a$b$", 1),
        ("1 /* /* :x */ it's :x */", 1),
        ("1 -- it's\r", 1),
        ("(ARRAY[%ProcessInstance * 0, 5])[1]", 0),
    ],
}


@pytest.fixture
def run(store, app_db):
    app_db.fill(1)
    store.define(
        f"application_database: {app_db.url}\ntable_prefix: PS_\nprocesses: {{P: {{temp_tables: SAL_TAO}}}}",
        "A",
    )
    store.say("tables", "build")
    return store.launch("P")


def test_what_follows_a_string_or_a_comment_is_expanded(run):
    for sql, value in BOTH + OWN[run.db.connection.dialect.name]:
        row = run.db.execute(f"SELECT {sql}, %ProcessInstance, :n, 'z', {sql}", n=7).one()
        assert row == (value, run.instance, 7, "z", value), sql
    if run.db.connection.dialect.name == "postgresql":
        run.db.execute("SET standard_conforming_strings = off")
        assert run.db.execute(r"SELECT 'it\'s', %ProcessInstance, 'z'").one() == ("it's", run.instance, "z")


@pytest.mark.parametrize("new_database", ["postgresql"], indirect=True)
def test_the_body_of_a_block_or_a_function_is_code(run):
    for start in ("DO", "do language plpgsql"):
        run.db.execute(
            f"""{start} $do$ DECLARE n int := (SELECT count(*) FROM %Table(SAL_TAO)); BEGIN
            INSERT INTO %Table(SAL_TAO) VALUES (%ProcessInstance, n, length($$it's :x$$::text)); END $do$"""
        )
    run.db.execute("CREATE FUNCTION own() RETURNS int LANGUAGE sql AS $$ SELECT %ProcessInstance $$")
    found = run.db.execute("SELECT * FROM %Table(SAL_TAO) WHERE process_instance = own() ORDER BY id").all()
    assert found == [(run.instance, 0, 7), (run.instance, 1, 7)]
