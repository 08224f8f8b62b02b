"""What a notice says."""

from collections.abc import Mapping
from typing import Any

_OF_AGENTS = {"started": "has started", "down": "is down", "suspended": "is suspended"}


def subject(facts: Mapping[str, Any]) -> str:
    if "instance" in facts:
        return f"{facts['name']} ({facts['instance']}) ended as {facts['status']}"
    if facts["event"] == "test":
        return "This is a test of poolmgr's notices"
    news = (
        "is overloaded"
        if facts["event"] == "suspended" and facts["status"] == "Overloaded"
        else _OF_AGENTS[facts["event"]]
    )
    return f"The agent {facts['agent']} {news}"


def text(facts: Mapping[str, Any]) -> str:
    details = [f"{key}: {facts[key]}" for key in ("agent", "host", "database", "time") if facts.get(key)]
    parts = [subject(facts) + (f": {facts['message']}" if facts.get("message") else "."), "\n".join(details)]
    if "instance" in facts:
        parts.append(f"For more: poolmgr job show {facts['instance']}")
    return "\n\n".join(parts)
