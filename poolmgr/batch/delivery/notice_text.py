"""The subject and the body of a notice."""

from collections.abc import Mapping
from typing import Any

_AGENT_EVENTS = {"started": "has started", "down": "is down", "suspended": "is suspended"}


def subject(facts: Mapping[str, Any]) -> str:
    if "instance" in facts:
        return f"{facts['name']} ({facts['instance']}) ended as {facts['status']}"
    if facts["event"] == "test":
        return "This is a test of poolmgr's notices"
    if facts["event"] == "suspended" and facts["status"] == "Overloaded":
        return f"The agent {facts['agent']} is overloaded"
    return f"The agent {facts['agent']} {_AGENT_EVENTS[facts['event']]}"


def body(facts: Mapping[str, Any]) -> str:
    details = [f"{key}: {facts[key]}" for key in ("agent", "host", "database", "time") if facts.get(key)]
    parts = [subject(facts) + (f": {facts['message']}" if facts.get("message") else "."), "\n".join(details)]
    if "instance" in facts:
        parts.append(f"For more: poolmgr job show {facts['instance']}")
    return "\n\n".join(parts)
