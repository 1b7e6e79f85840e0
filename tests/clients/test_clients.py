"""Programs that run Valgrind and read what it writes, given ours in its place."""

import os
import re
import socket
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

import pytest

KINDS = ["InvalidWrite", "UninitCondition", "Leak_DefinitelyLost"]


def run(*command, **options):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=300, **options)


def kinds(xml):
    return [error.findtext("kind") for error in ElementTree.fromstring(xml).iter("error")]


def test_ctest_counts_the_defects_that_it_does_with_valgrind(faulty, shims, need, tmp_path, compile_c):
    program = compile_c(faulty, "-g")
    counts = []
    for number, checker in enumerate([need("valgrind"), shims / "valgrind"]):
        (folder := tmp_path / str(number)).mkdir()
        (folder / "CMakeLists.txt").write_text(
            "cmake_minimum_required(VERSION 3.16)\nproject(one NONE)\ninclude(CTest)\n"
            f'add_test(NAME faulty COMMAND "{program}")\nadd_test(NAME sound COMMAND true)\n'
        )
        assert run(need("cmake"), f"-DMEMORYCHECK_COMMAND={checker}", ".", cwd=folder).returncode == 0
        results = run(need("ctest"), "-T", "memcheck", cwd=folder).stdout.partition(
            "Memory checking results:"
        )[2]
        counts.append(re.findall(r"(.*) - (\d+)", results))
    assert counts[0] == counts[1]
    assert len(counts[0]) == 3


def test_meson_fails_only_the_faulty_test(faulty, with_shims, need, tmp_path, compile_c):
    (tmp_path / "meson.build").write_text(
        f"project('one')\ntest('faulty', find_program('{compile_c(faulty, '-g')}'))\n"
        "test('sound', find_program('true'))\n"
    )
    assert run(need("meson"), "setup", "build", cwd=tmp_path).returncode == 0
    wrapper = "--wrapper=valgrind --error-exitcode=1"
    output = run("meson", "test", "-C", "build", "-t", "10", wrapper, cwd=tmp_path, env=with_shims).stdout
    assert dict(re.findall(r"^\d/2 \S*?(faulty|sound) +(\w+)", output, re.MULTILINE)) == {
        "faulty": "FAIL",
        "sound": "OK",
    }


EXTENSION = """#include <Python.h>
static PyObject *sound(PyObject *self, PyObject *none) { return PyLong_FromLong(1000); }
static PyObject *leak(PyObject *self, PyObject *none) { PyBytes_FromString("forgotten"); Py_RETURN_NONE; }
static PyObject *overrun(PyObject *self, PyObject *none) {
    volatile char *block = malloc(4);
    block[4] = 1, free((void *)block);
    Py_RETURN_NONE;
}
static PyMethodDef methods[] = {
    {"sound", sound, METH_NOARGS}, {"leak", leak, METH_NOARGS}, {"overrun", overrun, METH_NOARGS}, {0}};
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "little", NULL, -1, methods};
PyMODINIT_FUNC PyInit_little(void) { return PyModule_Create(&module); }
"""


def test_pytest_valgrind_blames_the_right_tests(with_shims, need, tmp_path, compile_c):
    plugin = Path(__file__).parents[2] / "build/peers"  # .ci/run builds it, with Valgrind's headers
    if not (plugin / "pytest_valgrind").exists():
        need("pytest-valgrind")
    compile_c(EXTENSION, f"-g -I{sysconfig.get_path('include')}", "little.so")
    names = ["sound", "leak", "overrun"]
    (tmp_path / "test_it.py").write_text(
        "import little\n" + "".join(f"def test_{it}(): little.{it}()\n" for it in names)
    )
    checker = ["valgrind", "--show-leak-kinds=definite", "--log-file=log"]
    tests = [
        sys.executable,
        "-m",
        "pytest",
        "-v",
        "--valgrind",
        "--valgrind-log=log",
        "test_it.py",
    ]
    output = run(
        *checker,
        *tests,
        cwd=tmp_path,
        env={**with_shims, "PYTEST_ADDOPTS": "", "PYTHONPATH": str(plugin)},
    ).stdout
    verdicts = dict(re.findall(r"::test_(\w+) ([A-Z]+)", output))
    assert verdicts == {"sound": "PASSED", "leak": "FAILED", "overrun": "FAILED"}, output


def test_a_clean_python_has_no_findings_and_a_forgotten_object_is_lost(cli, compile_c, tmp_path):
    compile_c(EXTENSION, f"-g -I{sysconfig.get_path('include')}", "little.so")
    clean, leaking = (
        cli("memcheck", "-q", sys.executable, "-Sc", script).stderr
        for script in ("import json, ssl, decimal", "import little; little.leak()")
    )
    assert clean == ""
    assert re.findall(r"\d+ bytes in \d+ blocks are \w+", leaking) == ["42 bytes in 1 blocks are definitely"]


@pytest.fixture
def listening():
    """listening() gives an address on loopback, and a future for all that one connection to it sends."""

    def receive(server):
        with server, server.accept()[0] as connection, connection.makefile() as stream:
            return stream.read()

    def listen():
        server = socket.create_server(("127.0.0.1", 0))
        server.settimeout(120)
        return f"127.0.0.1:{server.getsockname()[1]}", pool.submit(receive, server)

    with ThreadPoolExecutor() as pool:
        yield listen


def test_qt_creators_command_line(faulty, compile_c, engine, listening):
    (xml_address, xml), (log_address, log) = listening(), listening()
    options = f"""--child-silent-after-fork=yes --xml-socket={xml_address} --log-socket={log_address}
        --xml=yes --smc-check=stack --tool=memcheck --gen-suppressions=all --leak-check=summary
        --num-callers=25 --track-origins=yes --show-reachable=yes"""
    finished = engine(*options.split(), compile_c(faulty, "-g"))
    assert (finished.returncode, finished.stderr, kinds(xml.result())) == (0, "", KINDS)
    assert xml.result().count("<suppression>") == len(KINDS)
    assert "Invalid" not in log.result()


def test_clions_command_line(faulty, compile_c, engine, tmp_path):
    options = """--tool=memcheck --xml=yes --xml-file=out.xml --gen-suppressions=all --leak-check=full
        --leak-resolution=med --track-origins=yes --vgdb=no"""
    assert engine(*options.split(), compile_c(faulty, "-g")).returncode == 0
    assert kinds((tmp_path / "out.xml").read_text()) == KINDS


def test_cargo_valgrinds_command_line(faulty, compile_c, with_shims, listening, tmp_path):
    address, xml = listening()
    (tmp_path / "none.supp").write_text("")
    options = [f"--suppressions={tmp_path / 'none.supp'}", "--xml=yes", f"--xml-socket={address}"]
    assert run("valgrind", *options, compile_c(faulty, "-g"), env=with_shims).returncode == 0
    errors = list(ElementTree.fromstring(xml.result()).iter("error"))
    assert all(each.findtext("unique").startswith("0x") for each in errors)
    assert (errors[-1].findtext("xwhat/leakedbytes"), errors[-1].findtext("xwhat/leakedblocks")) == (
        "24",
        "1",
    )


CACHES = "--I1=32768,8,64 --D1=32768,8,64 --LL=8388608,16,64 --cache-sim=yes"
GUNGRAUN = {
    "memcheck": ("--error-exitcode=201 --leak-check=full", 201),
    "massif": ("--error-exitcode=0 --massif-out-file=out.#%p", 0),
    "cachegrind": (f"--error-exitcode=0 --cachegrind-out-file=out.#%p {CACHES}", 0),
    "callgrind": (
        f"""--error-exitcode=0 --callgrind-out-file=out.#%p {CACHES} --compress-strings=no --compress-pos=no
        --dump-line=yes --dump-instr=no --combine-dumps=no --separate-threads=yes --toggle-collect=ma*""",
        0,
    ),
}


@pytest.mark.parametrize("tool", GUNGRAUN)
def test_gungrauns_command_line(tool, faulty, compile_c, shims, need, tmp_path):
    options, status = GUNGRAUN[tool]
    common = [f"--tool={tool}", "--trace-children=yes", "--fair-sched=try", "--log-file=log.#%p"]
    program, bare = compile_c(faulty, "-g"), {"XDG_CACHE_HOME": os.environ["XDG_CACHE_HOME"]}
    command = [need("setarch"), "x86_64", "-R", shims / "valgrind", *common, *options.split(), program]
    finished = run(*command, cwd=tmp_path, env=bare)
    [log] = tmp_path.glob("log.#*")
    heading = re.split(r"== \n", log.read_text())[0]
    assert (finished.returncode, finished.stderr) == (status, "")
    assert re.match(rf"=={log.name[5:]}== .*Command: {program}\n.*Parent PID: \d+", heading, re.DOTALL)
    if tool == "memcheck":
        assert "ERROR SUMMARY: 3 errors from 3 contexts (suppressed: 0 from 0)" in log.read_text()
    else:
        [profile] = tmp_path.glob("out.#*")
        assert re.search(r"^(summary: [1-9]|mem_heap_B=24)", profile.read_text(), re.MULTILINE)
