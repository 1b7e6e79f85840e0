"""Finding debug information in other files, and refusing the wrong ones."""

import functools
import http.server
import shutil
import socket
import subprocess
import threading
from pathlib import Path

import pytest
from dwarf_forms import open_info

from underglass.elf.file import ElfFile
from underglass.elf.symbols import static_symbols
from underglass.errors import DwarfError, UnderglassWarning
from underglass.symbols.debug_files import find_debug_files
from underglass.symbols.symbolizer import Symbolizer


@pytest.fixture
def copy_of(built, tmp_path):
    return lambda form: shutil.copytree(built(form).parent, tmp_path / form) / "program"


def move(source, destination):
    destination.parent.mkdir(parents=True, exist_ok=True)
    return source.rename(destination)


def build_id(path):
    return ElfFile.open(path).build_id.hex()


def by_build_id(root, path):
    return root / ".build-id" / build_id(path)[:2] / f"{build_id(path)[2:]}.debug"


def find(program, *roots):
    return find_debug_files(ElfFile.open(program), [str(root) for root in roots])


def test_by_build_id(copy_of, tmp_path):
    program = copy_of("debuglink")
    place = move(program.with_suffix(".debug"), by_build_id(tmp_path, program))
    assert find(program) is None
    assert str(find(program, tmp_path)) == f"{place} (build id)"
    assert find(program, tmp_path).open().function("main").line == 6


@pytest.mark.parametrize("folder", ["{here}", "{here}/.debug", "{root}{here}"])
def test_by_debuglink_and_through_a_symbolic_link(copy_of, tmp_path, folder):
    program, root = copy_of("debuglink"), tmp_path / "root"
    place = move(
        program.with_suffix(".debug"), Path(folder.format(here=program.parent, root=root), "program.debug")
    )
    (tmp_path / "link").symlink_to(program)
    assert str(find(tmp_path / "link", root)) == f"{place} (.gnu_debuglink)"


def test_a_debug_file_of_another_build_is_refused_by_name(copy_of, built):
    program = copy_of("debuglink")
    wrong = shutil.copy(built("gcc-4"), program.with_suffix(".debug"))
    message = f"ignoring {wrong}: its build id is {build_id(wrong)}, and {program} needs {build_id(program)}"
    with pytest.warns(UnderglassWarning, match=message):
        assert find(program) is None


def test_without_build_ids_the_checksum_decides(compile_c, need):
    program = compile_c("int main() {}", "-g -Wl,--build-id=none")
    debug = shutil.copy(program, program.with_suffix(".debug"))
    subprocess.run([need("objcopy"), "--strip-all", f"--add-gnu-debuglink={debug}", program], check=True)
    assert find(program).found_by == ".gnu_debuglink"
    debug.write_bytes(debug.read_bytes() + b"\0")
    with pytest.warns(UnderglassWarning, match="its checksum is not"):
        assert find(program) is None


def test_a_dwz_file_is_found_by_its_build_id_and_missed_with_a_warning(copy_of, tmp_path):
    program = copy_of("dwz")
    common = program.with_name("common.debug")
    place = move(common, by_build_id(tmp_path, common))
    assert str(find(program, tmp_path)) == f"{program} (the file itself), with {place}"
    with pytest.warns(UnderglassWarning, match=f"without its dwz file; install {common}"):
        symbolizer = Symbolizer(ElfFile.open(program))
    address = static_symbols(symbolizer.file).find("measure").link_address
    assert symbolizer.frames(address)[-1].function == "measure"
    with pytest.raises(DwarfError, match="needs its dwz file"):
        str(symbolizer.info.function_at(address))


def test_dwo_files_are_found_beside_a_moved_program_and_checked(compile_c, tmp_path):
    folder = tmp_path / "moved"
    program = move(compile_c("int main() {}", "-g -gsplit-dwarf"), folder / "program")
    dwo = move(tmp_path / "program.dwo", folder / "program.dwo")
    assert open_info(program).function("main")
    dwo.unlink()
    with pytest.warns(UnderglassWarning, match=f"{tmp_path}/program.dwo is missing"):
        assert open_info(program).function("main") is None
    compile_c("int other; int main() {}", "-g -gsplit-dwarf")
    address = static_symbols(ElfFile.open(program)).find("main").link_address
    with pytest.warns(UnderglassWarning, match=f"{tmp_path}/program.dwo is from another build"):
        [frame] = Symbolizer(ElfFile.open(program)).frames(address)
    assert (frame.function, frame.line) == ("main", 1)


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A debuginfod on loopback. `offer(build id, file)` stocks it, and `requests` lists what it was asked."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def do_GET(self):
            httpd.requests.append(self.path)
            super().do_GET()

        def copyfile(self, source, output):
            output.write(source.read(httpd.stops_after))

    def offer(identity, path):
        move(path, tmp_path / "served/buildid" / identity / "debuginfo")

    httpd = http.server.HTTPServer(
        ("127.0.0.1", 0), functools.partial(Handler, directory=tmp_path / "served")
    )
    httpd.requests, httpd.offer, httpd.stops_after = [], offer, -1
    httpd.url = f"http://127.0.0.1:{httpd.server_port}/"
    monkeypatch.setenv("DEBUGINFOD_URLS", httpd.url)
    monkeypatch.setenv("no_proxy", "*")
    threading.Thread(target=httpd.serve_forever, args=[0.01]).start()
    yield httpd
    httpd.shutdown()
    httpd.server_close()


def test_debuginfod_is_asked_once_for_the_debug_file_and_its_dwz_file(copy_of, server, need):
    program = copy_of("dwz")
    common, debug = program.with_name("common.debug"), shutil.copy(program, program.with_name("debug"))
    subprocess.run(
        [need("objcopy"), "--strip-all", "--remove-section=.gnu_debugaltlink", program], check=True
    )
    server.offer(build_id(debug), debug)
    server.offer(build_id(common), common)
    for _ in range(2):
        found = find(program)
        assert (found.found_by, found.open().type("Node_t").size) == ("debuginfod", 32)
    assert len(server.requests) == 2


def test_a_file_that_the_server_lacks_is_not_asked_for_again_at_once(copy_of, server):
    program = copy_of("debuglink")
    program.with_suffix(".debug").unlink()
    assert find(program) is find(program) is None
    assert server.requests == [f"/buildid/{build_id(program)}/debuginfo"]


def test_a_server_that_is_down_is_named_and_the_next_is_tried(copy_of, server, monkeypatch):
    program = copy_of("debuglink")
    server.offer(build_id(program), program.with_suffix(".debug"))
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        monkeypatch.setenv("DEBUGINFOD_URLS", f"{url} {server.url}")
        with pytest.warns(UnderglassWarning, match=f"cannot download {url}/buildid.*refused"):
            assert find(program).found_by == "debuginfod"


def test_a_bad_download_is_refused_and_not_kept(copy_of, server, monkeypatch):
    program = copy_of("debuglink")
    debug = move(program.with_suffix(".debug"), program.with_name("aside"))
    server.offer(build_id(program), copy_of("gcc-4"))
    with pytest.warns(UnderglassWarning, match="ignoring http://.*its build id is"):
        assert find(program) is None
    server.offer(build_id(program), debug)
    server.stops_after = 5000
    with pytest.warns(UnderglassWarning, match="stopped after 5000 of"):
        assert find(program) is None
    server.stops_after = -1
    with monkeypatch.context() as patch, pytest.warns(UnderglassWarning, match="over 1000 bytes"):
        patch.setenv("DEBUGINFOD_MAXSIZE", "1000")
        assert find(program) is None
    assert find(program).found_by == "debuginfod"
