"""Every change to one domain's messages, within one transaction. It keeps their totals up as it goes."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Text, bindparam, delete, func, insert, select, text, update

from poolmgr.core.values import Action, StoredCounts, Verdict
from poolmgr.messages.schema import ROW_SIZE, State, counts, holders, messages, pack_options, unpack_options
from poolmgr.store.backend import Locked
from poolmgr.store.database import Transaction
from poolmgr.wire.codec import Header, Payload
from poolmgr.wire.messages import Claimed, Order
from poolmgr.wire.queues import DEFAULT_PRIORITY, Dequeue

KEY_LIFETIME = 24 * 3600.0  # seconds for which a key is remembered after its message has run
KEY_BUSY = -1  # stands for a number, while another transaction is storing the same key
CHUNK = 2000  # rows that one statement changes
_CLAIM_BITS = 12  # the low bits of a claim's id; the others are the message's number
_MAX_CLAIMED_BYTES = 2**25  # in one transaction, unless a single message is larger

c = messages.c
_OWN = c.domain == bindparam("own")
_LISTED = c.number.in_(bindparam("numbers", expanding=True))
_BRIEF = select(c.number, c.service, c.state, c.size, c.attempts, c.claims, c.due, c.priority, c.key)
_WHOLE = c.number, c.claims, c.attempts, c.service, c.priority, c.options, c.due, c.payload
_IN_LINE = (
    _BRIEF.where(_OWN, c.state == State.WAITING, c.service == bindparam("name"))
    .order_by(c.priority.desc(), c.number)
    .limit(bindparam("most"))
)
_TO_CLAIM = _IN_LINE.with_for_update(skip_locked=True)
# The function on the state makes the database use the index of correlation ids, and not read the whole queue.
_BY_CORRID = (
    _BRIEF.where(_OWN, func.lower(c.state) == State.WAITING.value, c.service == bindparam("name"))
    .order_by(c.priority.desc(), c.number)
    .limit(bindparam("most"))
    .with_for_update(skip_locked=True)
)
_CLAIM = (
    update(messages)
    .where(_LISTED)
    .values(state=State.RUNNING, holder=bindparam("by"), attempts=c.attempts + 1, claims=c.claims + 1)
    .returning(*_WHOLE)
)
# A condition on the domain would make SQLite read all its messages, through an index that begins with that.
_BY_NUMBER = _BRIEF.add_columns(c.domain).where(_LISTED).order_by(c.number).with_for_update()
_BY_KEY = select(c.number).where(_OWN, c.service == bindparam("name"), c.key == bindparam("wanted"))
_INSERT = insert(messages).returning(c.number)
_CHANGE = update(messages).where(c.number == bindparam("which"))
_DELETE = delete(messages).where(_LISTED)
_TOTALS = select(counts.c.service, counts.c.state, counts.c.messages, counts.c.bytes).where(
    counts.c.domain == bindparam("own")
)
_ADD_TO_TOTALS = text(
    f"INSERT INTO {counts.name} AS old VALUES (:own, :service, :state, :messages, :bytes) "
    "ON CONFLICT (domain, service, state) "
    "DO UPDATE SET messages = old.messages + excluded.messages, bytes = old.bytes + excluded.bytes"
).bindparams(bindparam("own", type_=Text()), bindparam("service", type_=Text()))

Brief = Any  # a row of `_BRIEF`


class MessageTable:
    """Call `save_totals` before the transaction ends."""

    def __init__(self, transaction: Transaction, domain: str) -> None:
        self.transaction, self.domain, self.now = transaction, domain, transaction.now
        self._execute = transaction.execute
        self._changed_counts: Counter[tuple[str, str]] = Counter()
        self._changed_bytes: Counter[tuple[str, str]] = Counter()
        self._read_totals()

    # Storing.

    def add(self, orders: Sequence[tuple[Order, Payload]]) -> list[int]:
        """Store each order's copies, and return a number for each order."""
        numbers: dict[int, int] = {}
        plain: list[tuple[int, dict[str, Any]]] = []
        for place, (order, payload) in enumerate(orders):
            state = State.DELAYED if order.delay else State.WAITING
            for service, priority in order.to.items():
                marks = {"unchecked": True} if service in order.unchecked else {}
                options = pack_options(order.route, order.headers | marks)
                row = {"domain": self.domain, "service": service, "state": state, "priority": priority}
                row |= {"created": self.now, "due": self.now + order.delay, "attempts": 0, "claims": 0}
                row |= {"size": len(payload) + ROW_SIZE, "options": options, "payload": payload}
                row["corrid"] = order.headers.get("envelope", {}).get("corrid")
                if order.key is None:
                    plain.append((place, row))
                else:
                    numbers |= self._insert(plain)  # so that the numbers follow the order of arrival
                    numbers[place], plain = self._insert_once(row, order.key.encode()), []
        numbers |= self._insert(plain)
        return [numbers.get(place, 0) for place in range(len(orders))]

    def has_key(self, order: Order) -> bool:
        return order.key is not None and all(self._with_key(it, order.key.encode()) for it in order.to)

    def promote(self, priority_of: Callable[[str], int]) -> bool:
        """Take in what `enqueue` has written, and what has become due. Return whether there may be more."""
        new = self.find(c.state == State.NEW, by_due=True)
        due = self.find(c.state == State.DELAYED, c.due <= self.now, by_due=True)
        groups: defaultdict[tuple[State, int], list[Brief]] = defaultdict(list)
        for row in (*new, *due):
            state = State.WAITING if row.due <= self.now else State.DELAYED
            groups[state, row.priority or priority_of(row.service)].append(row)
        for (state, priority), rows in groups.items():
            self.move(rows, state, priority=priority)
        return CHUNK in (len(new), len(due))

    def next_due(self) -> float | None:
        first = (
            select(c.due).where(c.domain == self.domain, c.state == State.DELAYED).order_by(c.due).limit(1)
        )
        due: float | None = self._execute(first).scalar()
        return due

    # Dequeuing.

    def first(self, wanted: Dequeue) -> Brief | None:
        """Lock and return the next due message of a queue that is as wanted."""
        if not self.count(wanted.queue, State.WAITING):
            return None
        query = _TO_CLAIM if wanted.corrid is None else _BY_CORRID.where(c.corrid == wanted.corrid)
        if wanted.number is not None:
            query = query.where(c.number == wanted.number)
        return self._execute(query, {"own": self.domain, "name": wanted.queue, "most": 1}).first()

    def take(self, wanted: Dequeue) -> tuple[int, Header, bytes] | None:
        """Return the number, the envelope and the payload of that message. Unless peeking, delete it."""
        if (row := self.first(wanted)) is None:
            return None
        options, payload = self._execute(select(c.options, c.payload).where(c.number == row.number)).one()
        if not wanted.peek:
            self.delete([row])
        return row.number, unpack_options(options)[1].get("envelope", {}), payload

    # Running.

    def claim(self, service: str, most: int, holder: str, room: float) -> list[tuple[Claimed, bytes]]:
        """Claim the next messages. The first may take more than `room` bytes, but no others do."""
        rows, room = [], min(room, _MAX_CLAIMED_BYTES)
        for row in self._execute(_TO_CLAIM, {"own": self.domain, "name": service, "most": most}).all():
            if room <= 0:
                break
            rows.append(row)
            room -= row.size
        if not rows:
            return []
        self._count(rows, State.RUNNING)
        claimed = self._execute(_CLAIM, {"numbers": [row.number for row in rows], "by": holder})
        return self._in_order(claimed)

    def claims_of(self, holder: str) -> list[tuple[Claimed, bytes]]:
        held = select(*_WHOLE).where(c.domain == self.domain, c.state == State.RUNNING, c.holder == holder)
        return self._in_order(self._execute(held))

    def apply(self, verdicts: Sequence[Verdict]) -> None:
        """A verdict on a claim that has ended changes nothing, unless it says that the message has run."""
        for start in range(0, len(verdicts), CHUNK):
            part = verdicts[start : start + CHUNK]
            numbers = [it.claim >> _CLAIM_BITS for it in part]
            found = self._execute(_BY_NUMBER, {"numbers": numbers})
            rows, done = {row.number: row for row in found if row.domain == self.domain}, {}
            for verdict in part:
                if (row := rows.get(verdict.claim >> _CLAIM_BITS)) is None or row.state == State.DONE:
                    continue
                if verdict.action == Action.DONE:
                    done[row.number] = rows.pop(row.number)
                elif row.state == State.RUNNING and _claim_id(row) == verdict.claim:
                    self._fail(rows.pop(row.number), verdict)
                else:
                    continue
                if reply := verdict.reply:
                    order = Order({reply.queue: DEFAULT_PRIORITY}, {"envelope": reply.envelope})
                    self.add([(order, reply.payload)])
            self._finish(list(done.values()))

    def end_lost_claims(self, retries_of: Callable[[str], int]) -> None:
        """Nobody knows whether they began, so each has spent its attempt. The next need not wait."""
        error = "its domain stopped while it was running, or about to"
        while rows := self.find(c.state == State.RUNNING, c.holder.not_in(select(holders.c.holder))):
            spent = [row for row in rows if row.attempts > retries_of(row.service)]
            self.move(spent, State.DEAD, error=error, due=self.now)
            self.move(
                [row for row in rows if row.attempts <= retries_of(row.service)], State.WAITING, error=error
            )

    def purge(self) -> bool:
        """Forget the keys whose time is over. Return whether there may be more."""
        self.delete(rows := self.find(c.state == State.DONE, c.due <= self.now, by_due=True))
        return len(rows) == CHUNK

    # Any rows.

    def find(self, *conditions: ColumnElement[bool], by_due: bool = False) -> Sequence[Brief]:
        """Lock and return up to CHUNK messages that no other transaction has locked."""
        query = _BRIEF.where(c.domain == self.domain, *conditions).limit(CHUNK)
        query = query.order_by(c.due) if by_due else query
        return self._execute(query.with_for_update(skip_locked=True)).all()

    def move(self, rows: Sequence[Brief], state: State, **values: object) -> None:
        if rows:
            self._count(rows, state)
            change = update(messages).where(_LISTED).values(state=state, holder=None, **values)
            self._execute(change, {"numbers": [row.number for row in rows]})

    def delete(self, rows: Sequence[Brief]) -> None:
        if rows:
            self._count(rows, None)
            self._execute(_DELETE, {"numbers": [row.number for row in rows]})

    # The totals.

    def count(self, service: str, state: State) -> int:
        return self._counts[service, state] + self._changed_counts[service, state]

    @property
    def size(self) -> int:
        return self._bytes + self._changed_bytes.total()

    def services(self) -> list[str]:
        keys = self._counts.keys() | self._changed_counts.keys()
        return sorted(
            {name for name, state in keys if state != State.DONE and self.count(name, State(state))}
        )

    def summary(self) -> dict[str, StoredCounts]:
        found = {}
        for service in self.services():
            due, *others = (
                self.count(service, it) for it in (State.WAITING, State.DELAYED, State.RUNNING, State.DEAD)
            )
            first = due and self._execute(_IN_LINE, {"own": self.domain, "name": service, "most": 1}).first()
            age = max(0.0, self.now - first.due) if first else 0.0
            found[service] = StoredCounts(due if first else 0, others[0], others[1], others[2], age)
        return found

    def recount(self) -> None:
        """Count the rows afresh, in case someone has changed them by hand."""
        self._execute(delete(counts).where(counts.c.domain == self.domain))
        totals = (
            select(c.domain, c.service, c.state, func.count(), func.sum(c.size))
            .where(c.domain == self.domain, c.state != State.NEW)
            .group_by(c.domain, c.service, c.state)
        )
        self._execute(insert(counts).from_select(list(counts.c), totals))
        self._changed_counts.clear()
        self._changed_bytes.clear()
        self._read_totals()

    def save_totals(self) -> None:
        """The rows are changed last and in order, so that transactions wait little and never deadlock."""
        changes = [
            {"own": self.domain, "service": key[0], "state": str(key[1]), "messages": count, "bytes": size}
            for key in sorted(self._changed_bytes)
            if any(((count := self._changed_counts[key]), (size := self._changed_bytes[key])))
        ]
        if changes:
            self._execute(_ADD_TO_TOTALS, changes)

    def _read_totals(self) -> None:
        rows = self._execute(_TOTALS, {"own": self.domain}).all()
        self._counts = Counter({(row.service, row.state): row.messages for row in rows})
        self._bytes: int = sum(row.bytes for row in rows)

    def _count(self, rows: Iterable[Brief], new: State | None) -> None:
        for _, service, state, size, *_ in rows:
            if state != State.NEW:
                self._add_to_totals(service, state, -1, -size)
            if new not in (None, State.NEW):
                self._add_to_totals(service, str(new), 1, ROW_SIZE if new is State.DONE else size)

    def _add_to_totals(self, service: str, state: str, count: int, size: int) -> None:
        self._changed_counts[service, state] += count
        self._changed_bytes[service, state] += size

    def _insert(self, rows: list[tuple[int, dict[str, Any]]]) -> dict[int, int]:
        """Insert rows, each with a label. Return the number of each label's row."""
        if not rows:
            return {}
        for _, row in rows:
            self._add_to_totals(row["service"], row["state"], 1, row["size"])
        numbers = sorted(self._execute(_INSERT, [row for _, row in rows]).scalars())  # they rise row by row
        return {label: number for (label, _), number in zip(rows, numbers, strict=True)}

    def _insert_once(self, row: dict[str, Any], key: Any) -> int:
        backend = self.transaction.database.backend
        statement = backend.insert_new(messages).returning(c.number)
        while (number := self._with_key(row["service"], key)) is None:
            try:
                with backend.without_waiting(self.transaction.connection):
                    number = self._execute(statement, row | {"key": key}).scalar()
            except Locked:
                return KEY_BUSY
            if number is not None:
                self._add_to_totals(row["service"], row["state"], 1, row["size"])
                break
        return int(number)

    def _with_key(self, service: str, key: bytes) -> int | None:
        return self._execute(_BY_KEY, {"own": self.domain, "name": service, "wanted": key}).scalar()

    def _finish(self, rows: list[Brief]) -> None:
        self.delete([row for row in rows if row.key is None])
        keyed, emptied = [row for row in rows if row.key is not None], {"payload": b"", "size": ROW_SIZE}
        self.move(keyed, State.DONE, due=self.now + KEY_LIFETIME, error=None, **emptied)

    def _fail(self, row: Brief, verdict: Verdict) -> None:
        state = (
            State.DEAD if verdict.action == Action.DEAD else State.DELAYED if verdict.delay else State.WAITING
        )
        values: dict[str, object] = {"which": row.number, "state": state, "holder": None}
        if verdict.action == Action.RELEASE:
            values["attempts"] = row.attempts - 1
        if verdict.error is not None:
            values |= {"error": verdict.error, "due": self.now + verdict.delay}
        if verdict.move_to:
            values |= {"service": verdict.move_to, "state": State.WAITING}
            values |= {"attempts": 0, "priority": DEFAULT_PRIORITY}
            self._add_to_totals(verdict.move_to, State.WAITING, 1, row.size)
        self._count([row], None if verdict.move_to else state)
        self._execute(_CHANGE, values)

    def _in_order(self, rows: Iterable[Any]) -> list[tuple[Claimed, Any]]:
        return [
            (
                Claimed(
                    *(_claim_id(row), row.number, row.attempts, row.service, row.priority),
                    *unpack_options(row.options),
                    *(max(0.0, self.now - row.due), len(row.payload)),
                ),
                row.payload,
            )
            for row in sorted(rows, key=lambda row: (-row.priority, row.number))
        ]


def _claim_id(row: Any) -> int:
    claim: int = row.number << _CLAIM_BITS | row.claims % (1 << _CLAIM_BITS)
    return claim
