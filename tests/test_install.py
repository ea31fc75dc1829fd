"""Getting from a clone to an environment: the Makefile's choice of Python, and the dependencies."""

import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests.support import needs

ROOT = Path(__file__).parents[1]

# This Python, claiming another version. The environments that it makes hold a copy of it.
PRETENDER = """#!{python}
import pathlib, shutil, sys
sys.version_info = {version}
if sys.argv[1] == "-V":
    print(sys.version_info)
elif sys.argv[1] == "-c":
    exec(sys.argv[2])
else:
    assert sys.argv[1:] == ["-m", "venv", "--clear", ".venv"]
    shutil.rmtree(".venv", ignore_errors=True)
    pathlib.Path(".venv/bin").mkdir(parents=True)
    pathlib.Path(".venv/pyvenv.cfg").touch()
    shutil.copy(sys.argv[0], ".venv/bin/python")
    for name in ("pip", "scorewatch"):
        program = pathlib.Path(".venv/bin", name)
        program.write_text(f"#!/bin/sh\\necho ran {{name}} on 3.{{sys.version_info[1]}}")
        program.chmod(0o755)
"""


def test_make_refuses_an_old_python_and_follows_a_change_of_python(tmp_path):
    for name in ("Makefile", "pyproject.toml"):
        shutil.copy(ROOT / name, tmp_path)
    for name, minor in [("python3", 9), ("python3.12", 12), ("python3.13", 13)]:
        (tmp_path / name).write_text(PRETENDER.format(python=sys.executable, version=(3, minor)))
        (tmp_path / name).chmod(0o755)

    def make_demo(*arguments):
        command = [needs.program("make"), "--silent", "demo", *arguments]
        environment = {"PATH": f"{tmp_path}:/usr/bin:/bin"}
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        return (done.stdout + done.stderr).splitlines()

    assert "needs Python 3.11 or newer, and python3 is not" in make_demo()[0]
    subprocess.run([tmp_path / "python3", "-m", "venv", "--clear", ".venv"], cwd=tmp_path)
    assert make_demo("PYTHON=python3.13") == ["ran pip on 3.13", "ran scorewatch on 3.13"]
    assert make_demo() == make_demo("PYTHON=python3.13") == ["ran scorewatch on 3.13"]
    assert make_demo("PYTHON=python3.12") == ["ran pip on 3.12", "ran scorewatch on 3.12"]


@pytest.mark.parametrize(
    ("system", "machine", "takes_newer"),
    [("darwin", "x86_64", False), ("darwin", "arm64", True), ("linux", "x86_64", True)],
)
def test_only_an_intel_mac_is_held_to_the_last_numba_with_its_wheels(system, machine, takes_newer):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    platform = {"sys_platform": system, "platform_machine": machine}
    limits = [
        item.specifier
        for item in map(Requirement, project["dependencies"])
        if item.name == "numba" and (not item.marker or item.marker.evaluate(platform))
    ]
    assert all("0.62.1" in limit for limit in limits)
    assert all("0.63.0" in limit for limit in limits) == takes_newer
