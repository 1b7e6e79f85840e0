"""Each bad input gets one line, with its cause and a remedy."""

import os
import struct
import subprocess

import pytest

from underglass.process import programs


@pytest.fixture
def program(compile_c):
    return compile_c('int main(void) { return puts("ran") < 0; }')


def refusal(cli, *arguments):
    done = cli("trace", *arguments)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1), done.stderr
    assert ";" in done.stderr
    return done.stderr


def change(offset, data):
    return lambda image: image[:offset] + data + image[offset + len(data) :]


@pytest.mark.parametrize(
    ("alter", "cause"),
    [
        (lambda image: b"just text\n", "not an ELF file"),
        (lambda image: b"", "empty"),
        (lambda image: b"#!/absent/shell\n", "interpreter '/absent/shell'"),
        (lambda image: b"#!/bin/sh\r\n", r"interpreter '/bin/sh\r'"),
        (lambda image: image[:2000], "damaged ELF file"),
        (change(4, b"\1"), "32-bit"),
        (change(18, struct.pack("<H", 183)), "AArch64"),
        (change(32, struct.pack("<Q", 1 << 40)), "damaged ELF file"),
        (lambda image: image.replace(b"ld-linux", b"ld-absnt"), "dynamic linker"),
    ],
)
def test_file_that_cannot_run(program, cli, alter, cause):
    program.write_bytes(alter(program.read_bytes()))
    assert cause in refusal(cli, program)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("absent", "no such program on PATH"),
        ("program", "write ./program"),
        ("./absent", "no such file"),
        ("/", "not a regular file"),
        ("", "give either a program"),
        ("-p 1 ./program", "give either a program"),
        ("-e /(/ ./program", "/(/"),
        ("-s many ./program", "whole number"),
        ("--absent ./program", "not recognized"),
        ("-F absent.conf ./program", "absent.conf"),
        ("-o /absent/log ./program", "/absent/log"),
    ],
)
def test_command_line(program, cli, arguments, cause):
    assert cause in refusal(cli, *arguments.split())


def test_file_without_permission_to_run(program, cli):
    program.chmod(0o644)
    assert "chmod +x" in refusal(cli, program)


def test_dead_process(cli):
    with subprocess.Popen(["true"]) as process:
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
        assert "no running process" in refusal(cli, "-p", process.pid)
    assert "no running process" in refusal(cli, "-p", process.pid)


def test_setuid_program_is_refused_to_those_who_would_lose_by_it(program):
    if os.geteuid():
        pytest.skip("needs root, to make a file that belongs to another user")
    program.chmod(0o4755)
    descriptor = os.open(program, os.O_RDONLY)
    assert programs.privileges_lost(program) is None
    os.seteuid(65534)
    try:
        assert "setuid" in programs.privileges_lost(descriptor)
    finally:
        os.seteuid(0)
        os.close(descriptor)


def test_earlier_trace_is_kept_when_the_program_cannot_start(tmp_path, cli):
    (tmp_path / "log").write_text("earlier")
    refusal(cli, "-o", "log", "./absent")
    assert (tmp_path / "log").read_text() == "earlier"


def test_full_disk_ends_the_trace_and_not_the_program(program, cli):
    done = cli("trace", "-o", "/dev/full", program)
    assert (done.returncode, done.stdout) == (1, "ran\n")
    assert "No space left" in done.stderr


def test_patterns_that_match_nothing_are_named(program, trace):
    run = trace("-e", "puts+absent1", "-x", "absent2", "-l", "libabsent3*", program)
    assert (run.status, len(run.matching("puts"))) == (0, 1)
    assert [line.split()[3] for line in run.stderr.splitlines()] == ["absent1", "absent2", "libabsent3*"]


def test_function_that_cannot_be_traced_is_named(compile_c, trace):
    program = compile_c('__asm__(".text; .type odd,@function; odd: .byte 6; .size odd,1"); int main(void) {}')
    assert "odd is not traced" in trace("-x", "odd", program).stderr


def test_damaged_section_headers_do_not_stop_a_program_that_runs(program, trace):
    program.write_bytes(change(40, struct.pack("<Q", 1 << 40))(program.read_bytes()))
    run = trace(program)
    assert (run.status, run.stdout) == (0, "ran\n")
    assert "damaged ELF file" in run.stderr
    assert "Traceback" not in run.stderr
