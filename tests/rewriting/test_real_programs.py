"""Large programs of the system, other languages, and the example."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import underglass as ug

SHELL_SCRIPT = r"""
    fib() { (( $1 < 2 )) && echo $1 || echo $(( $(fib $(($1 - 1))) + $(fib $(($1 - 2))) )); }
    declare -A seen; for word in {a..e}{1,2}; do seen[${word:0:1}]+=${word^^}; done
    trap 'echo caught' USR1; kill -USR1 $$
    [[ abc123 =~ ([a-z]+)([0-9]+) ]] && printf '%s %05d %q\n' "${BASH_REMATCH[@]:1}" 'a b'
    ( : $((1 / 0)) ) 2>/dev/null || echo failed
    fib 6; echo "${seen[c]}" | while read -r line; do case $line in C*) echo "$line";; esac; done
"""
QUERIES = """
    create table t(id integer primary key, name text, score real); create index by_name on t(name);
    with recursive n(i) as (select 1 union all select i + 1 from n where i < 500)
        insert into t select i, printf('%x', i * 7919 % 97), i / 3.0 from n;
    update t set score = -score where name like '1%'; delete from t where id % 5 = 0;
    select name, count(*), round(avg(score), 2), rank() over (order by sum(score)) from t group by 1 limit 9;
    select json_object('a', max(id)), date(0, 'unixepoch') from t; pragma integrity_check;
"""
GO = """package main
import "fmt"
//go:noinline
func depth(n int) int { if n == 0 { return 0 }; return depth(n-1) + 1 }
func main() { done := make(chan int); go func() { done <- depth(5000) }(); fmt.Println(<-done) }
"""
pytestmark = [
    pytest.mark.usefixtures("compile_c"),  # for x86-64
    pytest.mark.filterwarnings("ignore:.*no jump fits"),
]


def entries(function):
    return [function.entry]


def blocks(function):
    return [block.entry for block in function.blocks]


def returns(function):
    return [function.exit, *(call.after for call in function.calls)]


POINTS = [entries, *(pytest.param(each, marks=pytest.mark.slow) for each in (blocks, returns))]


def rewrite(path, copy, points_of):
    binary, passes = ug.Binary(path), ug.Counter()

    @ug.snippet
    def count():
        passes.add(1)

    points = [point for function in binary.functions() for point in points_of(function)]
    binary.insert(count, points)
    assert len(binary.write(copy, state=f"{copy}.state", partial=True)) <= len(points) // 1000
    return lambda: ug.read_state(f"{copy}.state")["passes"].value


def output(*command, **environment):
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=60, env={**os.environ, **environment}
    )
    assert (done.returncode, done.stderr) == (0, "") and done.stdout
    return done.stdout


def library_of(program, name):
    found = re.search(rf"=> (\S*/{name}[.\d]*) ", output("ldd", program))
    return found and Path(found[1])


@pytest.mark.parametrize("points_of", POINTS)
def test_bash(need, tmp_path, points_of):
    passes = rewrite(need("bash"), tmp_path / "bash", points_of)
    assert output(tmp_path / "bash", "-c", SHELL_SCRIPT) == output("bash", "-c", SHELL_SCRIPT)
    assert passes() > 10_000


@pytest.mark.parametrize("points_of", POINTS)
def test_sqlite(need, tmp_path, points_of):
    library = library_of(need("sqlite3"), "libsqlite3.so")
    files = [Path(need("sqlite3")), *filter(None, [library])]
    counts = [rewrite(path, tmp_path / path.name, points_of) for path in files]
    found = output(tmp_path / "sqlite3", ":memory:", QUERIES, LD_LIBRARY_PATH=str(tmp_path))
    assert found == output("sqlite3", ":memory:", QUERIES)
    assert counts[0]() > 0 and counts[-1]() > 10_000


@pytest.mark.slow
def test_every_block_of_libc(need, tmp_path):
    passes = rewrite(library_of(need("bash"), "libc.so"), tmp_path / "libc.so.6", blocks)
    found = output("bash", "-c", SHELL_SCRIPT, LD_LIBRARY_PATH=str(tmp_path))
    assert found == output("bash", "-c", SHELL_SCRIPT) and passes() > 10_000


@pytest.mark.slow
def test_go_grows_its_stacks_under_snippets(need, tmp_path, run_rewritten):
    (tmp_path / "main.go").write_text(GO)
    subprocess.run([need("go"), "build", "main.go"], cwd=tmp_path, check=True)
    binary, entries = ug.Binary(tmp_path / "main"), ug.Counter()

    @ug.snippet
    def count():
        entries.add(1)

    @ug.snippet
    def bump(call):
        call.result += 1

    binary.function("main.depth").entry.insert(count)
    binary.function("main.depth").exit.insert(bump)
    with pytest.warns(ug.UnderglassWarning, match="not a panic"):
        found, state = run_rewritten(binary)
    assert (found, state["entries"].value) == ("10001\n", 5001)


def test_the_coverage_example(compile_c):
    source = """
        int used(int n) { if (n > 5) return 1; return 2; }
        int unused(void) { return 3; }
        int main(int count, char **words) { return used(count) - 2; }"""
    report = output(
        sys.executable, Path(__file__).parents[2] / "examples/block_coverage.py", compile_c(source, "-O0")
    )
    rows = {
        name: (int(reached), int(total)) for reached, _, total, name in map(str.split, report.splitlines())
    }
    assert (rows["main"], rows["unused"], rows["used"]) == ((1, 1), (0, 1), (3, 4))
