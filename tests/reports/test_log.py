"""Where commentary goes, and what it looks like."""

import os
import re
import socket
import threading

import pytest

from underglass.errors import InputError, UnderglassWarning
from underglass.reports.file_names import FileNames
from underglass.reports.log import ALWAYS


@pytest.mark.parametrize(
    ("words", "shown"),
    [
        (["-q", "-q"], "==100== error\n"),
        ([], "==100== error\n==100== note\n==100== \n"),
        (["-v"], "==100== error\n==100== note\n==100== \n--100-- detail\n"),
    ],
)
def test_levels(words, shown, log_with, capfd):
    log = log_with(*words)
    log.say("error", level=ALWAYS)
    log.say("note", "")
    log.detail("detail")
    assert capfd.readouterr().err == shown


def test_a_target_cannot_steer_the_terminal_or_forge_a_line(log_with, capfd):
    log = log_with()
    log.say("é\x1b[2J\n==1== \udcff")
    log.relay("one\ntwo\r\n")
    assert capfd.readouterr().err == "==100== é\\x1b[2J\\n==1== \\udcff\n**100** one\n**100** two\\r\n"


def test_time_stamps(log_with, capfd):
    log_with("--time-stamp=yes").say("now")
    assert re.fullmatch(r"==00:00:00:\d\d\.\d{3} 100== now\n", capfd.readouterr().err)


def test_names_use_the_directory_and_variables_of_the_start(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RANK", "%p")
    names = FileNames(7)
    monkeypatch.chdir("/")
    monkeypatch.delenv("RANK")
    assert names.expand("a b.%p.%q{RANK}.%n.%n.%%p") == f"{tmp_path}/a b.7.%p.1.2.%p"
    assert FileNames(8, names).expand("/x/%p.%n.%q{RANK}") == "/x/8.1.%p"


@pytest.mark.parametrize("pattern", ["", "~/log", "a%", "%z", "%q{", "%qX", "%q{SURELY_NOT_SET}"])
def test_a_bad_name(pattern):
    with pytest.raises(InputError, match="bad file name"):
        FileNames(7).expand(pattern)


def test_each_process_gets_its_own_file_and_gives_it_back(log_with, tmp_path):
    log = log_with("--log-file=log.%p")
    child = log.fork(101)
    child.say("child")
    assert len(log.descriptors()) == 2
    child.close()
    child.say("late")
    assert [os.readlink(f"/proc/self/fd/{it}") for it in log.descriptors()] == [f"{tmp_path}/log.100"]
    assert [(tmp_path / name).read_text() for name in ("log.100", "log.101")] == ["", "==101== child\n"]


def test_a_shared_file_is_emptied_once(log_with, tmp_path):
    (tmp_path / "log").write_text("stale")
    log = log_with("--log-file=log")
    log.say("parent")
    child = log.fork(101)
    log.close()
    child.say("child")
    assert (tmp_path / "log").read_text() == "==100== parent\n==101== child\n"


def test_a_silent_child_speaks_after_exec(log_with, tmp_path):
    child = log_with("--log-file=log.%p", "--child-silent-after-fork=yes").fork(101)
    child.say("hidden", level=ALWAYS)
    assert not (tmp_path / "log.101").exists()
    child.executed()
    child.say("heard")
    assert [(tmp_path / name).read_text() for name in ("log.100", "log.101")] == ["", "==101== heard\n"]


def test_a_child_that_cannot_make_its_file_shares_its_parents(log_with, tmp_path):
    (tmp_path / "100").mkdir()
    log_with("--log-file=%p/log").fork(101).say("child")
    assert re.fullmatch(r"==101== Warning: .*101/log.*\n==101== child\n", (tmp_path / "100/log").read_text())


def test_a_socket_is_connected_once_and_closed_by_the_last(log_with):
    with socket.create_server(("127.0.0.1", 0)) as server:
        log = log_with(f"--log-socket=127.0.0.1:{server.getsockname()[1]}")
        for each in (log, log.fork(101)):
            each.say("hello")
            each.close()
        with server.accept()[0] as connection, connection.makefile() as stream:
            assert stream.read() == "==100== hello\n==101== hello\n"


def test_places_that_cannot_be_opened(log_with):
    with socket.socket() as deaf, open(os.devnull) as read_only:
        deaf.bind(("127.0.0.1", 0))
        for word, message in {
            f"--log-socket=127.0.0.1:{deaf.getsockname()[1]}": "start the listener",
            f"--log-fd={read_only.fileno()}": "open it for writing",
            "--log-fd=999": "open it for writing",
            "--log-file=missing/log": "cannot create .*missing/log",
        }.items():
            with pytest.raises(InputError, match=message):
                log_with(word)


def test_a_full_or_closed_destination_is_survived(log_with):
    reader, writer = os.pipe()
    closed, full = log_with(f"--log-fd={writer}"), log_with("--log-file=/dev/full")
    os.close(reader)
    os.close(writer)
    with pytest.warns(UnderglassWarning, match="No space left") as warnings:
        for log in (closed, full, closed, full):
            log.say("lost")
    assert len(warnings) == 1


def test_nothing_is_lost_on_a_pipe_that_the_target_made_non_blocking(log_with):
    reader, writer = os.pipe2(os.O_CLOEXEC)
    os.set_blocking(writer, False)
    log = log_with(f"--log-fd={writer}")
    os.close(writer)
    threading.Thread(target=lambda: (log.say("x" * 300_000), log.close())).start()
    with open(reader) as stream:
        assert stream.read() == f"==100== {'x' * 300_000}\n"
