"""Completes processes and jobs: fills in items and recoveries, and numbers their temporary tables."""

import graphlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from poolmgr.batch.definitions.loading.model_reader import ModelReader
from poolmgr.batch.definitions.loading.tasks import Draft, Link
from poolmgr.batch.definitions.model.tasks import BUILT_IN, MAX_COPIES, Copies, Task
from poolmgr.batch.definitions.model.values import TablePrefix
from poolmgr.config.yaml_tree import Node
from ubb.diagnostics import Findings, brief

TABLE_KEYS = ("online_instances", "table_prefix")
_MAX_ITEMS = 1000
_MAX_LEVELS = 20


def resolve(drafts: dict[str, Draft], findings: Findings) -> dict[str, Task]:
    """Return the complete tasks in the file's order, without those that cannot be completed."""
    tasks = dict(BUILT_IN)
    sizes = dict.fromkeys(BUILT_IN, (0, 0))
    for name in _inner_first(drafts, findings):
        draft = drafts[name]
        if any(link.name not in tasks for link in draft.links):
            continue
        count = sum(1 + sizes[link.name][0] for link in draft.links) + draft.task.partitions - 1
        levels = max((1 + sizes[link.name][1] for link in draft.links), default=0)
        if count > _MAX_ITEMS:
            message = f"{name} expands to {count:,} items and recoveries; the most is {_MAX_ITEMS:,}"
            findings.error(draft.fields.node.head, message, "split it into jobs that are submitted apart")
        elif levels > _MAX_LEVELS:
            message = f"{name} has {levels} levels of items and recoveries; the most is {_MAX_LEVELS}"
            findings.error(draft.fields.node.head, message, "list the inner jobs' items directly")
        else:
            tasks[name], sizes[name] = _filled(draft, tasks), (count, levels)
            _check_items(draft, tasks[name], findings)
    _check_deadlock(drafts, tasks, findings)
    return {name: tasks[name] for name in (*drafts, *BUILT_IN) if name in tasks}


def _inner_first(drafts: dict[str, Draft], findings: Findings) -> list[str]:
    """Sort each task after those that it uses, and report every cycle. graphlib would stop at the first."""
    done: dict[str, None] = {}
    for outermost, draft in drafts.items():
        path = {} if outermost in done else {outermost: iter(draft.links)}
        while path:
            name = next(reversed(path))
            link = next(path[name], None)
            if link is None:
                done[path.popitem()[0]] = None
            elif link.name in path:
                names = list(path)
                cycle = " -> ".join([*names[names.index(link.name) :], link.name])
                what = "its own recovery" if link is drafts[name].recovery else "part of itself"
                message = f"{link.name} would be {what}: {brief(cycle)}"
                findings.error(link.node.span, message, "remove one of these references")
            elif link.name in drafts and link.name not in done:
                path[link.name] = iter(drafts[link.name].links)
    return list(done)


def _filled(draft: Draft, tasks: dict[str, Task]) -> Task:
    def item(link: Link) -> Task:
        task = tasks[link.name].model_copy(update=link.changes)
        return task if draft.retries is None else _with_retries(task, draft.retries)

    recovery = tasks[draft.recovery.name] if draft.recovery else None
    return draft.task.model_copy(update={"items": tuple(map(item, draft.items)), "recovery": recovery})


def _with_retries(task: Task, retries: int) -> Task:
    if task.mode:
        return task.model_copy(update={"items": tuple(_with_retries(item, retries) for item in task.items)})
    return task.model_copy(update={"retries": retries}) if task.restartable else task


def _check_items(draft: Draft, task: Task, findings: Findings) -> None:
    fields = draft.fields
    inner = {step.name: step for path in task.processes() for step in path[1:]}
    for name, item in inner.items():
        if name in task.excludes:
            message = f"{task.name} excludes its own item {name}, which could then never run"
            findings.error(fields["excludes"].span, message, f"take {name} out of `excludes`")
        elif task.name in item.excludes:
            message = f"{name} excludes {task.name}, so it could never run as part of it"
            findings.error(fields["items"].head, message, f"take {task.name} out of the `excludes` of {name}")
        if draft.retries and not item.mode and not item.restartable:
            message = f"the retries of {task.name} do not apply to {name}, which is not restartable"
            findings.warning(fields["retries"].head, message, "set `retries` on the other items instead")


def _check_deadlock(drafts: dict[str, Draft], tasks: dict[str, Task], findings: Findings) -> None:
    """Refuse jobs that could wait for each other, because each excludes an item of the next."""
    conflicts = defaultdict(set)
    for task in tasks.values():
        for other in task.excludes:
            conflicts[task.name].add(other)
            conflicts[other].add(task.name)
    jobs = {name: task for name, task in tasks.items() if task.mode and conflicts[name]}
    waits = {}
    for name, job in jobs.items():
        holders = {other for path in job.processes() for step in path[1:] for other in conflicts[step.name]}
        waits[name] = sorted(holders & jobs.keys() - conflicts[name] - {name})
    try:
        graphlib.TopologicalSorter(waits).prepare()
    except graphlib.CycleError as error:
        one, other, *more = error.args[1][:-1]
        message = (
            f"{brief(', '.join([*more, one]))} and {other} could each hold back an item of another for ever"
        )
        findings.error(drafts[one].fields.node.head, message, f"add {other} to the `excludes` of {one}")


def number_temp_tables(reader: ModelReader, drafts: Iterable[Draft], top: Mapping[str, Node]) -> None:
    """Give each process its own copies of its temporary tables. Their numbers follow the online copies."""
    online = reader.value(top.get("online_instances"), Copies) or 0
    prefix = reader.value(top.get("table_prefix"), TablePrefix) or ""
    taken: Counter[str] = Counter()
    for draft in drafts:
        task, fields = draft.task, draft.fields
        if "application_database" not in top and (task.tables or (task.count and task.count.sql)):
            node = fields["temp_tables" if task.tables else "count"]
            fix = "name it at the top of the file, such as application_database: sqlite:///app.db"
            reader.error(node.head, f"`{node.name}` needs the application's database", fix)
        if not task.tables:
            continue
        first = {}
        for name in task.tables.first:
            first[name] = online + taken[name] + 1
            taken[name] += task.tables.instances
            if first[name] <= MAX_COPIES + 1 <= online + taken[name]:
                message = f"{name} would have {online + taken[name]} copies, and the most is {MAX_COPIES}"
                fix = "lower `online_instances`, or the `instances` of the processes that use it"
                reader.error(fields["temp_tables"].head, message, fix)
        tables = task.tables.model_copy(update={"first": first, "online": online, "prefix": prefix})
        draft.task = task.model_copy(update={"tables": tables})
