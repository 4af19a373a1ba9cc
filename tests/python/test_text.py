"""Users' text stays text, in a recording, on a terminal and in JSON."""

import csv
import json
import pickle
import re

import pytest
from conftest import BUILD, call_apart, run

NAMES = [
    "=1+1",
    "+1",
    "-1+2",
    "@SUM(A1)",
    "\uff1d1",
    "\t=1",
    " =1 ",
    "a;=1",
    'a,"=1',
    "'=1",
    "\x1b[2J\nfake\rline",
    "\x9b2J\x7f",
    "abc\u202efed",
    "C:\\x41\\",
    "\x01" * 1000,
    "größe 大小 🙂",
]
ACTS = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]")


def record_leaks(names):
    import millpond

    pool = millpond.default_pool()
    with millpond.record("run.csv"):
        for _ in range(8):
            millpond.step()
            for name in names:
                with millpond.tag(name):
                    pool.alloc(100)
    assert set(millpond.explain().tags) <= set(names)
    print(millpond.explain())


def command(*arguments, status=0, **options):
    result = run(BUILD / "millpond", *arguments, status=status, **options)
    assert not ACTS.search(result.stdout + result.stderr)
    return result.stdout


def tags_in(path):
    return {pile["tag"] for pile in json.loads(command("replay", path, "--json"))["piling_up"]}


@pytest.mark.parametrize("names", [NAMES[:8], NAMES[8:]])
def test_a_tag_is_no_formula_nor_escape_and_comes_back_whole(tmp_path, names):
    verdict = call_apart(record_leaks, tmp_path, names=names).stdout
    assert not ACTS.search(verdict)
    assert not re.search("^(fake|line)", verdict, re.MULTILINE)
    text = (tmp_path / "run.csv").read_bytes().decode()
    assert not ACTS.search(text)
    for separator in ",;\t":
        rows = csv.reader(text.splitlines(), delimiter=separator)
        assert not [cell for row in rows for cell in row if re.match(r"\s*[-=+@\uff1d]", cell)]
    assert tags_in(tmp_path / "run.csv") == set(names)
    assert "piling up" in command("replay", tmp_path / "run.csv")


def test_a_recording_of_plain_names_is_in_format_1(tmp_path):
    names = ["model/a-b", 'say "x, y"', "größe"]
    call_apart(record_leaks, tmp_path, names=names)
    assert re.findall(r"^format,(\d)", (tmp_path / "run.csv").read_text(), re.MULTILINE) == ["1"]
    assert tags_in(tmp_path / "run.csv") == set(names)


@pytest.mark.parametrize(
    ("version", "tags"),
    [(1, {"=1", "\\=2", "a\\x41", "b c"}), (2, {"=1", "=2", "aA", "b\x1bc"})],
)
def test_only_format_2_has_escapes(tmp_path, version, tags):
    rows = ["op,id,bytes,stream,tag", f"format,{version},0,0,"]
    for step in range(8):
        rows.append(f"step,{step},0,0,")
        for n, tag in enumerate(["=1", "\\=2", "a\\x41", "b\x1bc"]):
            rows.append(f"alloc,{step}{n},8,0,{tag}")
    (tmp_path / "run.csv").write_text("\n".join(rows))
    assert tags_in(tmp_path / "run.csv") == tags


def test_names_of_files_pools_and_lines_do_not_reach_the_terminal(tmp_path):
    bad = "x\x1b[2J\x9b"
    trace = tmp_path / bad
    trace.write_text(f"op,id,bytes,stream,device,{bad}\nalloc,1,9,0,{bad},\nalloc,1,8,0,{bad}2,\n")
    assert "x\\x1b[2J\\xc2\\x9b" in command("replay", trace)
    assert json.loads(command("replay", trace, "--json"))["trace"] == str(trace)
    for options in (["--pool", bad + "3"], ["--device", bad], ["--capacity", bad], ["--" + bad]):
        command("replay", trace, *options, status=2)
    command("replay", bad + "absent", status=2)
    command("report", trace, "-o", trace, status=2)
    command("report", trace, "-o", trace / bad, status=3)

    frames = [{"filename": bad + ".py", "line": 1, "name": bad}]
    events = [{"action": "alloc", "addr": n, "size": 2 << 20, "frames": frames} for n in (1, 2)]
    trace.write_bytes(pickle.dumps({"device_traces": [events]}))
    assert "tag x\\x1b" in command("replay", trace, "--capacity", "2m", status=1)


@pytest.mark.apart
def test_an_error_message_shows_users_text_escaped():
    import millpond

    with (
        pytest.raises(millpond.Error, match=r"no/\\x1b\[2J\\xff"),
        millpond.record("no/\x1b[2J\udcff"),
    ):
        pass
