"""Reading and writing rows of requests."""

import hashlib
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Select, bindparam, func, insert, literal_column, select, update

from poolmgr.batch.rules.admission_key import AdmissionKey, Lane, Rank, Slot
from poolmgr.batch.rules.status import ACTIVE, IN_LINE, MOVES, Status
from poolmgr.batch.store import schema
from poolmgr.errors import Error
from poolmgr.store.database import Transaction

_RANKS = 4
_KNOWN_TERMS = 100_000
_LONGEST_TEXT = 2000
_LARGEST_INSTANCE = 2**63 - 1
_STATUSES = {status.value: status for status in Status}

# A key's id is the hash of its body, so one cache is right for every database.
known_keys: dict[int, AdmissionKey] = {}


class RequestRecord(NamedTuple):
    instance: int
    status: Status
    terms: int
    due: float
    params: str  # JSON
    run_control: str | None
    request_key: str | None
    parent: int | None  # the job that it is an item of
    series: str | None
    instant: float | None  # of its series, or that of its job or of the request that it recovers
    recovers: int | None
    ticket: int  # goes up each time that it is initiated, and fences off the holders of earlier ones
    attempt: int  # goes up with each retry and restart
    retried: int  # since the last restart
    server: str | None  # where it was last started
    assignment: str | None
    worker: str | None  # the runner that claimed it
    beat: float | None  # when that runner last wrote
    verdict: str | None  # under Cancel, what it will end as; under Hold, Pending if its turn has not come
    message: str | None
    progress: str | None
    exit_code: int | None
    submitted: float
    started: float | None
    ended: float | None

    @classmethod
    def of(cls, row: Sequence[Any]) -> "RequestRecord":
        return cls(row[0], _STATUSES[row[1]], *row[2:])

    @property
    def rank(self) -> Rank:
        if self.attempt > 1 or self.recovers:
            return Rank.REPEAT
        return Rank.ITEM if self.parent else Rank.FRESH

    @property
    def lane(self) -> int | None:
        return self.terms * _RANKS + self.rank if self.status in IN_LINE else None


c = schema.requests.c
COLUMNS = [c[name] for name in RequestRecord._fields]
ALL = select(*COLUMNS)
SEEN = update(schema.requests).where(
    c.instance == bindparam("number"), c.status == bindparam("was"), c.ticket == bindparam("held")
)

_INSERT = insert(schema.requests).returning(c.instance)
_ONE = ALL.where(c.instance == bindparam("number"))
_ONE_LOCKED = _ONE.with_for_update()
_ITEMS = ALL.where(c.parent == bindparam("job")).order_by(c.instance)
_ACTIVE = ALL.where(c.status.in_([literal_column(f"'{status}'") for status in sorted(ACTIVE)]))
_HEAD = ALL.where(c.lane == bindparam("key")).order_by(c.due, c.instance).limit(bindparam("most"))
_TERMS = select(schema.terms.c.body).where(schema.terms.c.id == bindparam("id"))


def _lanes() -> Select[Any, Any]:
    """Hops along the index from each lane to the next, never reading what is between."""
    keys = select(func.min(c.lane).label("lane")).where(c.lane.is_not(None)).cte("lanes", recursive=True)
    following = select(func.min(c.lane)).where(c.lane > keys.c.lane).scalar_subquery()
    keys = keys.union_all(select(following).where(keys.c.lane.is_not(None)))
    first_due = select(func.min(c.due)).where(c.lane == keys.c.lane).scalar_subquery()
    return select(keys.c.lane, first_due).where(keys.c.lane.is_not(None))


_LANES = _lanes()


def terms_of(lane: int) -> int:
    return lane // _RANKS


def storable(text: str) -> str:
    """Any text, cut short and fit for a column."""
    return text[:_LONGEST_TEXT].replace("\0", "\\x00").encode(errors="backslashreplace").decode()


class Records:
    def __init__(self, transaction: Transaction) -> None:
        self.transaction = transaction
        self.now = transaction.now
        self._execute = transaction.execute

    def get(self, instance: int, *, lock: bool = False) -> RequestRecord:
        """With `lock`, its runner cannot change it before the transaction ends."""
        if type(instance) is not int:
            raise TypeError(f"an instance is a whole number, not {instance!r}")
        found = (
            self.where(_ONE_LOCKED if lock else _ONE, number=instance)
            if 0 < instance <= _LARGEST_INSTANCE
            else []
        )
        if not found:
            raise Error(f"there is no request {instance}; it may have been purged")
        return found[0]

    def where(self, statement: Select[*tuple[Any, ...]], **values: Any) -> list[RequestRecord]:
        return [RequestRecord.of(row) for row in self._execute(statement, values).all()]

    def items(self, job: RequestRecord) -> list[RequestRecord]:
        return self.where(_ITEMS, job=job.instance) if self.terms(job.terms).is_job else []

    def family(self, record: RequestRecord) -> list[RequestRecord]:
        """It, and then its items with theirs."""
        return [record, *(member for item in self.items(record) for member in self.family(item))]

    def root(self, record: RequestRecord) -> RequestRecord:
        """Its outermost job, or itself."""
        return self.root(self.get(record.parent)) if record.parent else record

    def active(self) -> list[RequestRecord]:
        return self.where(_ACTIVE)

    def slot(self, record: RequestRecord) -> Slot:
        return Slot(self.terms(record.terms), record.server or "", record.assignment)

    def lanes(self) -> list[Lane]:
        rows = self._execute(_LANES).all()
        return [Lane(key, self.terms(terms_of(key)), Rank(key % _RANKS), due) for key, due in rows]

    def head(self, lane: Lane, most: int) -> list[RequestRecord]:
        return self.where(_HEAD, key=lane.key, most=most)

    def terms(self, number: int) -> AdmissionKey:
        known = known_keys
        if (terms := known.get(number)) is None:
            if len(known) >= _KNOWN_TERMS:
                known.clear()
            terms = known[number] = AdmissionKey.model_validate_json(
                self._execute(_TERMS, {"id": number}).scalar_one()
            )
        return terms

    def add(self, terms: AdmissionKey, status: Status, **values: Any) -> int:
        body = terms.model_dump_json(exclude_defaults=True)
        number = int.from_bytes(hashlib.sha256(body.encode()).digest()[:8]) >> 4  # leaves room for the rank
        row = {"id": number, "name": terms.task.name, "owner": terms.user, "body": body}
        self._execute(self.transaction.database.backend.insert_new(schema.terms), row)
        fresh = {
            "terms": number,
            "status": status,
            "submitted": self.now,
            "ticket": 0,
            "attempt": 1,
            "retried": 0,
        }
        record = RequestRecord(**dict.fromkeys(RequestRecord._fields) | fresh | values)  # type: ignore[arg-type]
        self.transaction.changed = True
        row = fresh | values | {"status": status.value, "lane": record.lane}
        return int(self._execute(_INSERT, row).scalar_one())

    def move(self, record: RequestRecord, status: Status, **values: Any) -> RequestRecord | None:
        """None if its runner has moved it since it was read."""
        moved, row = _moved(record, status, values)
        self.transaction.changed = True
        return moved if self._execute(SEEN, row).rowcount else None

    def initiate(self, starts: Iterable[tuple[RequestRecord, str, str | None]]) -> list[RequestRecord]:
        """Each on a server, under an assignment. No runner can have them yet, and it is news to nobody."""
        moves = [
            _moved(
                record,
                Status.INITIATED,
                {"ticket": record.ticket + 1, "server": server, "assignment": assignment},
            )
            for record, server, assignment in starts
        ]
        if moves:
            self._execute(SEEN, [row for _, row in moves])
        return [moved for moved, _ in moves]


def _moved(
    record: RequestRecord, status: Status, values: dict[str, Any]
) -> tuple[RequestRecord, dict[str, Any]]:
    assert status is record.status or status in MOVES[record.status], (
        f"{record.status} cannot become {status}"
    )
    moved = record._replace(status=status, **values)
    return moved, values | seen(record) | {"status": status.value, "lane": moved.lane}


def seen(record: RequestRecord) -> dict[str, Any]:
    """The values for SEEN."""
    return {"number": record.instance, "was": record.status.value, "held": record.ticket}
