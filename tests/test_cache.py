import os
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from underglass import cache
from underglass.errors import UnderglassWarning


def test_an_item_comes_back_and_only_its_owner_can_read_it():
    assert cache.load("kind", "key") is None
    cache.store("kind", "key", b"one", memoryview(b"two"))
    cache.store("kind", "empty")
    assert (cache.load("kind", "key")[:], cache.load("kind", "empty")) == (b"onetwo", b"")
    root = Path(cache.directory())
    assert [stat.S_IMODE(path.stat().st_mode) & 0o077 for path in (root, *root.rglob("*"))] == [0] * 4


def test_a_key_depends_on_where_its_parts_divide():
    assert cache.key(b"ab", b"c") == cache.key(bytearray(b"ab"), memoryview(b"c")) != cache.key(b"a", b"bc")


@pytest.mark.parametrize("damage", [lambda data: data[:-1], lambda data: b"", lambda data: b"x" + data[1:]])
def test_a_damaged_item_is_a_miss(damage):
    cache.store("kind", "key", b"content")
    path = Path(cache.directory(), "kind", "key")
    path.write_bytes(damage(path.read_bytes()))
    with pytest.warns(UnderglassWarning, match="is damaged"):
        assert cache.load("kind", "key") is None


def test_a_cache_that_others_can_write_to_is_not_trusted():
    cache.store("kind", "key", b"content")
    os.chmod(cache.directory(), 0o777)
    with pytest.warns(UnderglassWarning, match="other users can write to it"):
        assert cache.load("kind", "key") is None


def test_a_cache_that_cannot_be_made_is_a_warning(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    with pytest.warns(UnderglassWarning, match="Not a directory.*XDG_CACHE_HOME"):
        cache.store("kind", "key", b"content")


def test_the_items_unused_for_longest_make_room(monkeypatch):
    monkeypatch.setattr(cache, "LIMIT", 3500)
    for age, name in enumerate("abc"):
        cache.store("kind", name, bytes(1000))
        os.utime(Path(cache.directory(), "kind", name), (age, age))
    cache.load("kind", "a")
    cache.store("kind", "d", bytes(1000))
    assert sorted(Path(item.path).name for item in cache.items()) == ["a", "c", "d"]


@pytest.mark.filterwarnings("error")
def test_writers_readers_and_clearing_at_once_never_show_half_an_item():
    def use(number):
        cache.store("kind", "key", *[bytes([number]) * 20_000] * 5)
        found = cache.load("kind", "key")
        if number % 10 == 0:
            cache.clear()
        return found and (len(found), len(set(found[::1000])))

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(use, range(200))) - {None} == {(100_000, 1)}


def test_a_writer_that_is_killed_leaves_no_file():
    script = """if True:
        import resource, signal
        from underglass import cache
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
        cache.store("kind", "key", bytes(100_000))"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGXFSZ
    assert list(Path(cache.directory(), "kind").iterdir()) == []


def test_the_command_shows_and_clears(cli):
    assert "0 items" in cli("cache", "info").stdout
    cache.store("names", "key", bytes(1 << 20))
    assert cli("cache", "info").stdout.splitlines()[1].split() == ["names", "1", "item,", "1.0", "MiB"]
    assert cli("cache", "clear").stdout.startswith("removed 1 item, 1.0 MiB")
    assert cache.items() == []
