"""scripts/layers finds each thing that it forbids, in a small tree made for the purpose."""

import sys
from pathlib import Path

import pytest
from conftest import run

LAYERS = Path(__file__).parents[2] / "scripts/layers"


def function(name, calls=None):
    """A file that defines one function. It declares what it calls, so no include shows that."""
    return (
        f"void {calls or name}(void);\nvoid {name}(void) {{ {calls + '();' if calls else ''} }}\n"
    )


def circle_of(count):
    return {
        f"src/pool/f{i}.c": function(f"f{i}", calls=f"f{(i + 1) % count}") for i in range(count)
    }


def check(folder, files, status):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return run(sys.executable, LAYERS, folder, status=status).stdout


def test_calls_downward_and_a_small_circle_pass(tmp_path):
    files = circle_of(4) | {
        "src/base/low.c": function("low"),
        "src/base/low.h": "",
        "src/pool/index/middle.c": '#include "base/low.h"\n' + function("middle", calls="low"),
        "src/pool/high.c": function("high", calls="middle"),
    }
    assert check(tmp_path, files, status=0) == "Calls and includes go one way.\n"


BREACHES = {
    "a call upward": (
        {"src/pool/a.c": function("a", calls="b"), "src/record/b.c": function("b")},
        "A layer uses one above it:\n  src/pool/a.c calls b in src/record/b.c\n",
    ),
    "an include upward": (
        {"src/base/a.h": '#include "pool/b.h"\n', "src/pool/b.h": ""},
        "A layer uses one above it:\n  src/base/a.h includes src/pool/b.h\n",
    ),
    "folders in a circle, though no files are": (
        {
            "src/pool/a.c": function("a", calls="b"),
            "src/pool/also.c": function("also", calls="b"),
            "src/pool/index/b.c": function("b"),
            "src/pool/index/c.h": '#include "../d.h"\n',
            "src/pool/d.h": "",
        },
        "A circle joins the folders src/pool, src/pool/index. It would be gone without these:\n"
        "  src/pool/index/c.h includes src/pool/d.h\n",
    ),
    "five files in a circle": (
        circle_of(5),
        "A circle joins 5 files of one folder:\n  src/pool/f0.c calls f1 in src/pool/f1.c\n",
    ),
    "a private header in a front end": (
        {"cli/main.c": '#include "base/a.h"\n', "src/base/a.h": ""},
        "A front end includes a private header:\n  cli/main.c includes src/base/a.h\n",
    ),
    "a folder that is no layer": ({"src/other/a.h": ""}, "These are in no layer: src/other/a.h\n"),
}


@pytest.mark.parametrize("breach", BREACHES)
def test_a_breach_fails_and_is_named(tmp_path, breach):
    files, report = BREACHES[breach]
    assert check(tmp_path, files, status=1).startswith(report)
