"""Under any tool, a program gives the output and the status that it gives by itself."""

import os
import re
import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).parent
PROGRAMS = sorted(HERE.glob("programs/*.c*"))
TOOLS = {
    "none": ["valgrind", "--tool=none"],
    "greedy": ["run", "--tool", HERE / "greedy_tool.py"],
    "memcheck": ["valgrind", "--tool=memcheck", "--leak-check=full"],
    "cachegrind": ["valgrind", "--tool=cachegrind", "--cache-sim=yes"],
}


@pytest.fixture(scope="module")
def warm(tmp_path_factory):
    """Programs share the translations of libc, as they do for a user."""
    return {**os.environ, "XDG_CACHE_HOME": str(tmp_path_factory.mktemp("cache")), "DEBUGINFOD_URLS": ""}


def directive(source, name):
    return re.findall(rf"^// {name}: *(.*)$", source, re.MULTILINE)


@pytest.mark.parametrize("path", PROGRAMS, ids=lambda path: path.stem)
def test_a_program_behaves_as_it_does_alone(path, compile_c, cli, warm):
    source, compiler = path.read_text(), "c++" if path.suffix == ".cpp" else "cc"
    for feature in directive(source, "needs"):
        if feature not in Path("/proc/cpuinfo").read_text().split():
            pytest.skip(f"needs {feature}")
    for flags in directive(source, "library"):
        compile_c(source, flags, f"lib{path.stem}.so", compiler, path.suffix)
    program = compile_c(source, " ".join(directive(source, "build")), path.stem, compiler, path.suffix)
    alone = subprocess.run([program], capture_output=True, text=True, env=warm, cwd=program.parent)
    assert alone.stdout
    for tool, words in TOOLS.items():
        run = cli(*words, "-q", "--trace-children=yes", "--", program, env=warm)
        assert (tool, run.returncode, run.stdout) == (tool, alone.returncode, alone.stdout), run.stderr
        assert "unwatched" not in run.stderr
        if tool == "memcheck" and not directive(source, "unchecked"):
            assert not re.search("Invalid|ninitialised|unaddressable| lost in", run.stderr)


GO = """package main
import ("fmt"; "runtime"; "sync")
func main() {
    var all sync.WaitGroup
    sums := make([]int, 4)
    for i := range sums {
        all.Add(1)
        go func(i int) { defer all.Done(); for j := 0; j < 5e7; j++ { sums[i] += j & 3 }; runtime.GC() }(i)
    }
    all.Wait()
    defer func() { fmt.Println(sums, recover()) }()
    var nothing *int
    fmt.Println(*nothing)
}"""
RUST = """fn main() {
    let caught = std::thread::spawn(|| std::panic::catch_unwind(|| vec![1][std::env::args().count()]));
    println!("{}", caught.join().unwrap().is_err());
}"""
JAVA = 'class Hello { public static void main(String[] none) { System.out.println("hello"); } }'
NUMPY = "import numpy; print(numpy.linalg.det(numpy.eye(200) * 1.01).round(6))"
# A file to write, a command that builds it, and the command to compare.
REAL = {
    "git": ("a", "", "git init -q", "git hash-object -w a"),
    "gcc": ("a.c", "int f(int x) { return x * 7; }", "", "gcc -O2 -S -o - a.c"),
    "numpy": ("a.py", NUMPY, "/usr/bin/python3 a.py", "/usr/bin/python3 a.py"),
    "node": ("a.js", "let s = 0; for (let i = 0; i < 1e7; i++) s += i % 7; console.log(s)", "", "node a.js"),
    "go": ("a.go", GO, "go build -o a a.go", "./a"),
    "rust": ("a.rs", RUST, "rustc -O a.rs", "./a"),
    "java": ("Hello.java", JAVA, "javac Hello.java", "java Hello"),
}


@pytest.mark.parametrize("name", REAL)
def test_a_real_program_gives_its_native_output(name, engine, need, compile_c, tmp_path, warm):
    file, text, build, command = REAL[name]
    need((build or command).split()[0])
    (tmp_path / file).write_text(text)
    if build and subprocess.run(build.split(), cwd=tmp_path, capture_output=True, env=warm).returncode:
        need(f"what `{build}` needs")
    alone = subprocess.run(command.split(), capture_output=True, text=True, cwd=tmp_path, check=True)
    run = engine("-q", "--tool=none", "--trace-children=yes", *command.split(), env=warm)
    assert (run.returncode, run.stdout) == (0, alone.stdout)
    assert alone.stdout
