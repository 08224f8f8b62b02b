"""An entry of the file as one line, with other bounds and water marks, and all else as it was written."""

import re

from poolmgr.config.settings import Entry, Settings, WaterMarks
from poolmgr.config.templates import is_template
from poolmgr.loadtest.inputs import read_text
from ubb import keywords as kw
from ubb.diagnostics import Findings
from ubb.document import Record, read
from ubb.servers import place
from ubb.source import Source, Span


def marks_text(marks: WaterMarks) -> str:
    return f"{'L' * marks.load}{marks.low},{marks.terminate:g}:{marks.high},{marks.create:g}"


def entry_line(settings: Settings, entry: Entry) -> str:
    findings = Findings(settings.path)
    text = settings.masked_text if is_template(settings.path) else read_text(settings.path)
    document = read(Source(settings.path, text), findings)
    assert document is not None
    record = place(document, findings)[[each.key for each in settings.entries].index(entry.key)].record
    own = {key: found.span for key, found in record.written.items() if found.span.start > record.span.start}
    kept = [span for key, span in own.items() if key not in (kw.MIN, kw.MAX, kw.TARGETWAIT, kw.CLOPT)]
    words = [*map(_text, (record.span, *kept)), f"MIN={entry.min}", f"MAX={entry.max}"]
    if record.has(kw.TARGETWAIT) and kw.TARGETWAIT not in own:
        words.append('TARGETWAIT=""')  # which clears that of DEFAULT:
    return " ".join([*words, f'CLOPT="{_options(record, entry.spawn)}"'])


def _options(record: Record, marks: WaterMarks | None) -> str:
    option = f"-p {marks_text(marks)}" if marks else ""
    if not record.has(kw.CLOPT):
        return f"-A {option}".strip()
    whole, old = record.at(kw.CLOPT), record[kw.CLOPT].marks_span
    text = _text(whole)
    if old is not None:
        flags = _text(old)[1:].partition("p")[0]  # as in -Ap
        text = text[: old.start - whole.start] + f"-{flags}" * bool(flags) + text[old.end - whole.start :]
    text = text.partition("=")[2].strip().removeprefix('"').removesuffix('"')
    before, *arguments = re.split(r"(?<!\S)(?=--(?!\S))", text, maxsplit=1)
    return " ".join(filter(None, (before.strip(), option, *arguments))) or "-A"


def _text(span: Span) -> str:
    return span.source.text[span.start : span.end]
