"""Every command and example in README.md and docs/ is run, each page's in order in a folder of its own.

A fence's language says how, by the `run_` methods of Reader. What an example takes for granted is in
manual_scene.py.
"""

import json
import os
import re
import shutil
import ssl
import subprocess
import sys
import textwrap
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import manual_scene as scene
import pytest
from manual import PAGES, ROOT, anchors, examples, links

import underglass

SETTING_UP = "python3 -m venv"  # .ci/run runs one such command, and test_installing.py the other
SUFFIXES = {"python": "py", "c": "c"}
# Open MPI may then run as root, on one core, and on loopback alone.
MPI = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
MPI |= {"OMPI_MCA_rmaps_base_oversubscribe": "1", "OMPI_MCA_oob_tcp_if_include": "lo"}


class Agreeing(BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    do_POST = do_GET


def shape(output):
    """Without what differs by machine: numbers, spacing, and where a frame's code lies."""
    return re.sub(r" \((in /\S+|\S+:\d+)\)$|0x[0-9a-f]+|[\d,.]*\d| +", "", output.strip(), flags=re.MULTILINE)


class Reader:
    """Someone who tries all that a page shows."""

    def __init__(self, folder, need, started):
        self.folder, self.need, self.started = folder, need, started
        self.servers = []

    def shell(self, command):
        return subprocess.run(
            ["bash", "-o", "pipefail", "-c", command],
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=300,
        )

    def succeed(self, command, statuses=(0,)):
        done = self.shell(command)
        assert done.returncode in statuses and "Traceback" not in done.stdout, f"{command}\n{done.stdout}"
        return done.stdout

    def waiting_process(self, _):
        process = self.started(self.folder / "server", "wait")
        assert process.stdout.readline() == "ready\n"
        return str(process.pid)

    def server(self, url):
        self.servers.append(server := HTTPServer(("127.0.0.1", 0), Agreeing))
        if url[1] == "https":
            self.succeed(
                f"{self.need('openssl')} req -x509 -newkey ed25519 -nodes -subj /CN=a -keyout key -out cert"
            )
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(self.folder / "cert", self.folder / "key")
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        return f"{url[1]}://127.0.0.1:{server.server_port}"

    def address(self, _):
        return "0x" + re.search(r"(\w+) T _Z6callerl", self.succeed(f"{self.need('nm')} server"))[1]

    def command(self, line):
        """Gives what it prints. `(A | B)` is tried both ways."""
        line = re.sub(r"\s+# .*", "", line)
        if choice := re.search(r"\((-.*) \| (.*)\)", line):
            return [self.command(line.replace(choice[0], each)) for each in choice.groups()]
        for placeholder, value in scene.PLACEHOLDERS.items():
            line = re.sub(placeholder, value, line)
        for name, recipe in scene.INPUTS.items():
            if f" {name}" in line and not (self.folder / name).exists():
                self.succeed(recipe)
        line = re.sub(r"(?<= )(PID|\d{4})(?= -|$)", self.waiting_process, line)
        line = re.sub(r"(\w+)://localhost:\d+", self.server, line)
        line = re.sub(r"(?<= )(ADDRESS|0x[0-9a-f]+)\b", self.address, line)
        for program in re.findall(r"(?:^|-- )([a-z][\w-]*) ", line):
            if program not in ("cd", "eval", "export"):
                self.need(program)
        return self.succeed(line, (0, 3) if "./program" in line else (0,))

    def run_sh(self, text):
        for line in text.replace("\\\n", "").splitlines():
            if line.strip() and not line.startswith(("#", SETTING_UP)):
                self.command(line)

    def run_inline(self, text):
        """A command that is only named must exist, as must the options that are named with it."""
        if named := re.fullmatch(r"(underglass[ -][a-z]+)((?: -[\w=-]+)*)", text):
            usage = self.command(f"{named[1]} --help")
            assert all(option in usage for option in re.findall(r"(?<= )-(?!-help)[\w-]+", named[2]))
        else:
            self.command(text)

    def run_console(self, text):
        """The output must be as shown."""
        for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text, re.MULTILINE):
            assert shape(self.command(command)) == shape(shown)

    def run_python(self, text):
        before = [textwrap.dedent(code) for phrase, code in scene.BEFORE.items() if phrase in text]
        for path in re.findall(r'"(/usr/bin/[\w-]+)"', text):
            self.need(path)
        (self.folder / "example.py").write_text(
            "\n".join(["import underglass as ug", *before, text, scene.AFTER])
        )
        self.succeed("python example.py")

    def run_c(self, text):
        """One that the next example names is built by that."""
        (self.folder / "example.c").write_text(text)
        self.succeed(f"cc -fsyntax-only -I'{ROOT}/src/underglass/symbols/unwind' example.c")

    def run_json(self, text):
        json.loads(text)

    def run_prototypes(self, text):
        (self.folder / "example.conf").write_text(text)
        assert "example.conf" not in self.succeed("underglass trace -F example.conf ./server")

    def run_suppressions(self, text):
        (self.folder / "example.supp").write_text(text)
        self.succeed("underglass memcheck --suppressions=example.supp ./server")

    def run_text(self, text):
        """A diagram, or a piece of output."""
        assert not re.search(r"^(\$ )?underglass ", text, re.MULTILINE), "mark commands as sh or console"

    run_ = run_text


@pytest.fixture(scope="module")
def programs(tmp_path_factory, need):
    folder = tmp_path_factory.mktemp("programs")
    sources = {"program.c": scene.PROGRAM, "parse.c": scene.PARSE, "server.cpp": scene.SERVER}
    sources["names.c"] = scene.NAMES
    for name, source in sources.items():
        (folder / name).write_text(source)
        compiler = [need("cc"), "-fno-builtin"] if name.endswith(".c") else [need("c++"), "-O1"]
        options = ["-g", "-w", "-fcf-protection=none", "-o", Path(name).stem]
        subprocess.run([*compiler, *options, name], cwd=folder, check=True)
    return folder


@pytest.fixture
def reader(programs, tmp_path, need, started, monkeypatch):
    shutil.copytree(programs, folder := tmp_path / "work")
    (folder / "examples").symlink_to(ROOT / "examples")
    for name, value in {**MPI, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}.items():
        monkeypatch.setenv(name, value)
    yield (reader := Reader(folder, need, started))
    for server in reader.servers:
        server.shutdown()
        server.server_close()


@pytest.mark.parametrize("page", [page for page in PAGES if list(examples(page))], ids=lambda it: it.name)
def test_the_examples_run(page, reader):
    found = list(examples(page))
    for at, (language, text, line) in enumerate(found):
        following = next((each.text for each in found[at + 1 :] if each.language != "inline"), "")
        name = language in SUFFIXES and re.search(rf"""[ "]([a-z_]+\.{SUFFIXES[language]})\b""", following)
        print(f"{page.name}:{line}")
        if name:
            (reader.folder / name[1]).write_text(text)
        else:
            getattr(reader, f"run_{language}")(text)


def test_ci_runs_the_readmes_command_for_the_tests():
    [command] = [each.text.strip() for each in examples(PAGES[0]) if "pytest" in each.text]
    assert f'"{command}"' in (ROOT / ".ci/run").read_text()


def test_the_names_in_the_manual_are_public():
    named = {name for page in PAGES for name in re.findall(r"\bug\.(\w+)", page.read_text())}
    assert {"launch"} <= named <= set(underglass.__all__)


def test_the_readme_leads_to_every_page():
    assert {path for path, _ in links(PAGES[0])} >= set(PAGES[1:])


@pytest.mark.parametrize("page", PAGES, ids=lambda it: it.name)
def test_links_lead_somewhere(page):
    for path, anchor in links(page):
        assert path.exists() and (not anchor or anchor in anchors(path)), f"{path}#{anchor}"
