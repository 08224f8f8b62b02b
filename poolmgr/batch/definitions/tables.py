"""Sharing out the copies of temporary tables. The online ones come first, then each process's own."""

from collections import Counter
from collections.abc import Iterable, Mapping

from poolmgr.batch.definitions.read_tasks import Draft
from poolmgr.batch.definitions.reader import Reader
from poolmgr.batch.definitions.tasks import MOST_COPIES, Copies
from poolmgr.batch.definitions.tree import Node
from poolmgr.batch.definitions.values import TablePrefix

KEYS = ("online_instances", "table_prefix")


def share_out(reader: Reader, drafts: Iterable[Draft], top: Mapping[str, Node]) -> None:
    online = reader.value(top.get("online_instances"), Copies) or 0
    prefix = reader.value(top.get("table_prefix"), TablePrefix) or ""
    taken: Counter[str] = Counter()
    for draft in drafts:
        task, given = draft.task, draft.fields.given
        if "application_database" not in top and (task.tables or (task.count and task.count.sql)):
            node = given["temp_tables" if task.tables else "count"]
            fix = "name it at the top of the file, such as application_database: sqlite:///app.db"
            reader.findings.error(node.head, f"`{node.name}` needs the application's database", fix)
        if not task.tables:
            continue
        first = {}
        for name in task.tables.first:
            first[name] = online + taken[name] + 1
            taken[name] += task.tables.instances
            if first[name] <= MOST_COPIES + 1 <= online + taken[name]:
                message = f"{name} would have {online + taken[name]} copies, and the most is {MOST_COPIES}"
                fix = "lower `online_instances`, or the `instances` of the processes that use it"
                reader.findings.error(given["temp_tables"].head, message, fix)
        tables = task.tables.model_copy(update={"first": first, "online": online, "prefix": prefix})
        draft.task = task.model_copy(update={"tables": tables})
