"""A plugin that makes `pytest --collect-only` print the tests as a line of JSON."""

from __future__ import annotations

import json
import sys
from typing import Any

_unread: dict[str, str] = {}


def pytest_collectreport(report: Any) -> None:
    if not report.passed:
        _unread[report.nodeid] = str(report.longrepr)


def pytest_collection_finish(session: Any) -> None:
    tests = [
        {
            "id": item.nodeid,
            "marks": [mark.name for mark in item.iter_markers()],
            "source": sys.modules["conftest"].source_reached(item.function),
        }
        for item in session.items
    ]
    print("\n" + json.dumps({"tests": tests, "unread": _unread}))
