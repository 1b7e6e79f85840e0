"""`underglass probe`, `underglass break` and the examples for live processes."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
UNDERGLASS = Path(sys.executable).with_name("underglass")
NODES = """\
struct node { const char *name; int weight; };
KEPT int weigh(struct node *node, int scale) {
    return node->weight * scale;
}
int main(void) {
    READY;
    for (int n = 0; n < 1000; n++)
        weigh(&(struct node){n % 400 == 7 ? "root" : "leaf", n}, 2);
    for (char line[99]; fgets(line, sizeof line, stdin);)
        printf("%d\\n", weigh(&(struct node){"asked", atoi(line)}, 2));
    return 3;
}"""
SCRIPT = """\
import underglass as ug
calls = ug.Counter()
@ug.snippet
def hook(call):
    calls.add(1)
    call.args.scale = 10
program.function("weigh").entry.insert(hook)
print("inserted", flush=True)
def report():
    print(calls.value, "calls")
"""


def example(name, *arguments):
    command = [sys.executable, EXAMPLES / name, *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, timeout=120).stdout


def test_probe_runs_a_script_as_people_save_it(build, cli, tmp_path):
    (tmp_path / "script.py").write_bytes(b"\xef\xbb\xbf" + SCRIPT.replace("\n", "\r\n").encode())
    run = cli("probe", "script.py", "--", build(NODES), input="4\n")
    assert (run.returncode, run.stdout, run.stderr) == (3, "inserted\nready\n40\n1001 calls\n", "")


def test_a_program_finishes_its_run_after_a_callback_fails(build, cli, tmp_path):
    script = SCRIPT.replace("calls.add(1)", "ug.emit(invert, 0)").replace("call.args.scale = 10", "pass")
    (tmp_path / "script.py").write_text(f"def invert(n):\n    1 / n\n{script}")
    run = cli("probe", "script.py", "--", build(NODES), input="4\n")
    assert (run.returncode, run.stdout) == (1, "inserted\nready\n8\n")
    assert run.stderr == "underglass: script.py:2: ZeroDivisionError: division by zero\n"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_makes_probe_detach_and_report(build, start, started, tmp_path, number):
    (tmp_path / "script.py").write_text(SCRIPT)
    nodes = start(build(NODES))
    assert nodes.ask(1) == "2"
    probe = started(UNDERGLASS, "probe", tmp_path / "script.py", "-p", nodes.pid)
    assert (probe.stdout.readline(), nodes.ask(4)) == ("inserted\n", "40")
    probe.send_signal(number)
    assert (probe.wait(60), probe.stdout.read()) == (0, "1 calls\n")
    assert nodes.ask(4) == "8"


def test_break_shows_each_stop_and_ends_as_the_program_does(build, cli):
    program, condition = build(NODES), 'node.name == "root" and node.weight > 100'
    run = cli("break", "weigh", "--if", condition, "--", program, input="")
    assert (run.returncode, run.stdout, run.stderr.count(" stopped\n")) == (3, "ready\n", 2)
    assert f"    at weigh ({program}.c:3)\n    at main ({program}.c:8)\n" in run.stderr


@pytest.mark.parametrize(
    ("arguments", "stops"),
    [(["weigh", "--exit", "--if", "result == 10"], 1), (["program.c:3", "-n", "3"], 3)],
)
def test_break_takes_exits_lines_and_a_count(build, cli, arguments, stops):
    run = cli("break", *arguments, "--", build(NODES), input="")
    assert (run.returncode, run.stderr.count(" stopped\n")) == (3, stops)


def test_break_hands_an_attached_process_to_gdb(build, start, need):
    need("gdb")
    nodes = start(
        build(
            """
            KEPT long step(long n) { return n + 1000; }
            int main(void) { READY; for (long n = 0;; n++) step(n % 5000); }"""
        )
    )
    command = [UNDERGLASS, "break", "step", "--if", "n == 1234", "--gdb", "-p", str(nodes.pid)]
    run = subprocess.run(command, input="print n\n", capture_output=True, text=True, timeout=120)
    assert (run.returncode, "$1 = 1234" in run.stdout) == (0, True)
    assert "T" not in Path(f"/proc/{nodes.pid}/stat").read_text().split()[2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["break", "weigh", "--if", "a && b", "--"], "write `and` for `&&`"),
        (["break", "wiegh", "--"], "did you mean weigh"),
        (["break", "weigh", "--if", "scal > 1", "--"], "scale"),
        (["break", "weigh"], "give either -p PID or, after --, a program"),
        (["probe", "missing.py", "--"], "missing.py: No such file"),
    ],
)
def test_a_mistake_is_one_line_and_the_program_never_runs(build, cli, arguments, message):
    run = cli(*arguments, build(NODES), input="")
    assert (run.returncode, run.stdout, run.stderr.count("\n")) == (1, "", 1)
    assert message in run.stderr


def test_the_latency_example(build, cli):
    program = build("KEPT int nap(void) { return !usleep(2100); } int main(void) { nap(), nap(), nap(); }")
    run = cli("probe", EXAMPLES / "latency.py", "--", program, env=os.environ | {"FUNCTION": "nap"})
    heading, shortest, *_ = run.stdout.splitlines()
    assert heading == "3 calls of nap, in nanoseconds:"
    assert int(shortest.split()[0].replace(",", "")) >= 1 << 21


def test_the_fault_injection_example(build):
    source = """\
    int main(void) {
        char *checked = malloc(1);
        if (!checked) return errno == ENOMEM ? 1 : raise(SIGUSR1);
        *(char *)malloc(2) = 0;
    }"""
    program = build(source, "-O0")
    expected = f"call 2, from main ({program}.c:4): SIGSEGV\n2 calls were failed\n"
    assert example("failing_malloc.py", program) == expected


def test_the_conditional_breakpoint_example(build):
    program = build("int main(void) { for (int n = 0; n < 22; n++) free(malloc(1 << n)); }", "-O0")
    output = example("conditional_breakpoint.py", program)
    assert output.startswith("2,097,152 bytes: thread") and output.count("bytes") == 1
    assert f"at main ({program}.c:1)" in output


def test_the_hot_fix_example(build, start):
    source = """
        #include <netinet/in.h>
        __attribute__((noinline)) int price(int count) { return count * 1000 - 1; }
        void *serve(void *client) {
            for (int count; read((long)client, &count, 4) == 4;)
                count = price(count), write((long)client, &count, 4);
        }
        int main(void) {
            struct sockaddr_in at = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
            int door = socket(AF_INET, SOCK_STREAM, 0), size = sizeof at;
            bind(door, &at, size), listen(door, 9), getsockname(door, &at, &size);
            READY, getchar(), printf("%d\\n", ntohs(at.sin_port));
            pthread_t thread;
            for (long client; (client = accept(door, 0, 0)) >= 0;)
                pthread_create(&thread, 0, serve, (void *)client);
        }"""
    server = start(build(source))
    address = "127.0.0.1", int(server.ask())

    def price(client):
        client.sendall((2).to_bytes(4, "little"))
        return int.from_bytes(client.recv(4), "little")

    with socket.create_connection(address) as old:
        assert price(old) == 1999
        example(
            "hot_fix.py",
            server.pid,
            build("int price(int n) { return n * 1000; }", name="libfix.so"),
            "price",
        )
        with socket.create_connection(address) as new:
            assert (price(old), price(new)) == (2000, 2000)


def test_a_script_may_end_with_sys_exit(build, cli, tmp_path):
    ending = (
        "import sys\nassert sys.argv == ['script.py'] and sys.modules[__name__].hook is hook\nsys.exit()\n"
    )
    (tmp_path / "script.py").write_text(SCRIPT + ending)
    program = build(NODES)
    run = cli("probe", "script.py", "--", program, input="4\n")
    assert (run.returncode, run.stdout) == (3, "inserted\nready\n40\n1001 calls\n")
    assert cli("rewrite", "script.py", program, "-o", "copy").returncode == 0
    assert subprocess.run([tmp_path / "copy"], input=b"4\n", capture_output=True).stdout == b"ready\n40\n"
    assert "names a folder" in cli("rewrite", "script.py", program, "-o", "new/").stderr


def test_break_says_where_a_parameter_can_be_tested(build, cli):
    run = cli("break", "program.c:3", "--if", "scale == 2", "--", build(NODES), input="")
    assert "`scale` is known only at the function's entry: test it there" in run.stderr
