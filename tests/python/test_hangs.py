"""A test that hangs fails, and says where."""

import subprocess
import sys

import hangs
import pytest
from conftest import run

STUCK = """
import ctypes
def stuck_with_the_gil():
    print(flush=True)
    ctypes.PyDLL(None).pause()
stuck_with_the_gil()
"""


def test_a_program_that_outlasts_its_time_fails_the_test():
    with pytest.raises(pytest.fail.Exception, match=r"^Still running after 0\.1 s"):
        run("sleep", "600", seconds=0.1)


def test_the_stack_of_a_programs_child_is_shown():
    command = ["sh", "-c", '"$0" -c "$1"; true', sys.executable, STUCK]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as sh:
        assert sh.stdout.readline() == "\n"
        assert "in stuck_with_the_gil" in hangs.end(sh, debugger=True)
