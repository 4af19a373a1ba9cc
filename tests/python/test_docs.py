"""The manual's examples run, and its links lead somewhere."""

import os
import re
import sys
from pathlib import Path

import pytest
from conftest import BUILD, gpu_launcher, run

ROOT = Path(__file__).parents[2]
PAGES = [*ROOT.glob("*.md"), ROOT / "traces/README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(language):
    return {
        f"{page.stem}_{number}": code
        for page in PAGES
        for number, code in enumerate(
            re.findall(f"^```{language}\n(.*?)^```", page.read_text(), re.S | re.M), 1
        )
    }


@pytest.mark.parametrize("name", examples("python"))
def test_python(name, tmp_path):
    launcher = gpu_launcher("1GiB") if name.startswith("frameworks") else []
    run(*launcher, sys.executable, "-c", examples("python")[name], cwd=tmp_path)


def test_the_format_example_replays():
    output = run(BUILD / "millpond", "replay", "-", input=examples("csv")["traces_1"]).stdout
    assert "1,048,576 bytes" in output


def build_and_run(source, folder, launcher=(), flags=()):
    flags = [f"-I{ROOT}/include", f"-I{folder}", f"-L{BUILD}", f"-Wl,-rpath,{BUILD}", *flags]
    run("cc", "-std=c11", "-Wall", "-Werror", source, *flags, "-lmillpond", "-o", folder / "a")
    return run(*launcher, folder / "a")


def test_the_readmes_c_program(tmp_path):
    (tmp_path / "main.c").write_text(examples("c")["README_1"])
    assert build_and_run(tmp_path / "main.c", tmp_path).stderr == ""


def test_c_fragments(tmp_path):
    launcher, scaffold = gpu_launcher("1GiB"), ROOT / "tests/docs/examples.c"
    fragments = {name: code for name, code in examples("c").items() if name != "README_1"}
    assert set(re.findall(r'"(\w+)\.inc"', scaffold.read_text())) == set(fragments)
    for name, code in fragments.items():
        (tmp_path / f"{name}.inc").write_text(code)
    cuda = re.search("MILLPOND_CUDA_INCLUDE:PATH=(.*)", (BUILD / "CMakeCache.txt").read_text())[1]
    flags = [f"-isystem{cuda}", BUILD / "tests/double/lib/libcuda.so.1"]
    assert "The pool on cuda:0" in build_and_run(scaffold, tmp_path, launcher, flags).stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: os.path.relpath(page, ROOT))
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall("^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
