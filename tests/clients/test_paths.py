"""Spaces and accents in every path."""

import os
import sys
from pathlib import Path

import every_tool

from underglass.cli.commands import COMMANDS


def test_every_command_has_a_use():
    assert {use.split()[0] for use in every_tool.USES} == set(COMMANDS)


def test_every_tool_works_among_awkward_paths_in_the_c_locale(tmp_path, need):
    need("cc")
    environment = {name: tmp_path / f"{name} für mich" for name in ("HOME", "TMPDIR", "PWD")}
    for folder in environment.values():
        folder.mkdir()
    (cache := tmp_path / "cäche dir").symlink_to(os.environ["XDG_CACHE_HOME"])
    every_tool.prepare(environment["PWD"])
    environment |= {"LC_ALL": "C", "XDG_CACHE_HOME": cache}
    every_tool.use_all(Path(sys.executable).parent, environment["PWD"], environment)
