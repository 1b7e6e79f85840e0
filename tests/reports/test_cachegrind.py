"""Profiles: the file, the summary and the tables."""

import re
import subprocess

import pytest

from underglass.errors import UnderglassError
from underglass.reports.cachegrind import (
    BRANCH_EVENTS,
    CACHE_EVENTS,
    describe_cache,
    summary_lines,
    write_profile,
)
from underglass.reports.hot_spots import hot_spots
from underglass.reports.profile import Profile, SourcePlace


@pytest.fixture
def profile(tmp_path):
    source = tmp_path / "sum.c"
    source.write_text("count++;\n\ttotal += grid[x][y];\n")
    profile = Profile(CACHE_EVENTS + BRANCH_EVENTS, ["./sum"], [describe_cache("D1", 32768, 8, 64)])
    profile.add(SourcePlace(str(source), "count", 1), (7000, 1, 1, 0, 0, 0, 1000, 10, 5, 200, 20, 50, 25))
    for _ in range(2):
        profile.add(SourcePlace(str(source), "sum", 2), (1000, 2, 1, 1000, 500, 100, 0, 0, 0, 0, 0, 0, 0))
    profile.add(SourcePlace(function="odd\nfl=\udcff"), (1000, *[0] * 12))
    return profile


def test_cg_annotate_reads_the_file(profile, tmp_path, need):
    write_profile(profile, str(tmp_path / "out"))
    shown = subprocess.check_output([need("cg_annotate"), "--show=Ir,D1mr", tmp_path / "out"], text=True)
    assert "32768 B, 64 B, 8-way associative" in shown
    assert re.search(r"10,000 .* 1,000 .* PROGRAM TOTALS", shown)
    assert re.search(r"2,000 .* 1,000 .*total \+= grid", shown)


def test_a_file_that_cannot_be_written(profile):
    with pytest.raises(UnderglassError, match="cannot write /dev/full: No space"):
        write_profile(profile, "/dev/full")


def test_the_summary(profile):
    assert [" ".join(line.replace("(", "( ").split()) for line in summary_lines(profile)] == [
        *("I refs: 10,000", "I1 misses: 5", "LLi misses: 3", "I1 miss rate: 0.05%", "LLi miss rate: 0.03%"),
        "",
        "D refs: 3,000 ( 2,000 rd + 1,000 wr)",
        "D1 misses: 1,010 ( 1,000 rd + 10 wr)",
        "LLd misses: 205 ( 200 rd + 5 wr)",
        "D1 miss rate: 33.7% ( 50.0% + 1.0% )",
        "LLd miss rate: 6.8% ( 10.0% + 0.5% )",
        "",
        "LL refs: 1,015 ( 1,005 rd + 10 wr)",
        "LL misses: 208 ( 203 rd + 5 wr)",
        "LL miss rate: 1.6% ( 1.7% + 0.5% )",
        "",
        "Branches: 250 ( 200 cond + 50 ind)",
        "Mispredicts: 45 ( 20 cond + 25 ind)",
        "Mispred rate: 18.0% ( 10.0% + 50.0% )",
    ]


def test_an_empty_profile(tmp_path):
    profile = Profile(["Ir"], ["true"])
    write_profile(profile, str(tmp_path / "out"))
    assert (tmp_path / "out").read_text() == "cmd: true\nevents: Ir\nsummary: 0\n"
    assert ([line.split() for line in summary_lines(profile)], hot_spots(profile)) == (
        [["I", "refs:", "0"]],
        "",
    )


def test_misses_outweigh_instructions_in_the_tables(profile):
    assert hot_spots(profile, rows=2).splitlines() == [
        "",
        "share  instructions  L1 misses  LL misses  mispredicts  function",
        "77.9%         2,000      1,004        202            0  sum",
        "19.7%         7,000         11          6           45  count",
        "",
        "share  instructions  L1 misses  LL misses  mispredicts  line",
        "77.9%         2,000      1,004        202            0  sum.c:2  total += grid[x][y];",
        "19.7%         7,000         11          6           45  sum.c:1  count++;",
    ]
