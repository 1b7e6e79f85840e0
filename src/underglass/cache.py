"""Results that are slow to work out, kept under $XDG_CACHE_HOME/underglass.

An item has a kind, which is its folder, and a key made from all that it depends on. It gets its name once
it is whole, and ends in a checksum, so that runs can share the cache and a crash leaves nothing that
passes for an item. Trouble with the cache is a warning, never a failure.
"""

import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BufferedWriter
from typing import NamedTuple

from xxhash import xxh3_128

from underglass.errors import UnderglassError, warn

Bytes = bytes | bytearray | memoryview | mmap.mmap

LIMIT = 4 << 30  # bytes in all; beyond it the items unused for longest are removed
_CHECKSUM_SIZE = 16
_room: dict[str, int] = {}  # bytes left under LIMIT in a directory, as far as this process knows


class Item(NamedTuple):
    last_used: float
    kind: str
    path: str
    size: int


def directory() -> str:
    base = os.environ.get("XDG_CACHE_HOME", "")
    # The XDG Base Directory Specification has a relative path ignored.
    return os.path.join(base if os.path.isabs(base) else os.path.expanduser("~/.cache"), "underglass")


def key(*contents: Bytes) -> str:
    """Name the version of the item's format among the contents."""
    digest = xxh3_128()
    for content in contents:
        digest.update(memoryview(content).nbytes.to_bytes(8))
        digest.update(content)
    return digest.hexdigest()


def load(kind: str, key: str) -> mmap.mmap | bytes | None:
    """What `store` was given, mapped read-only, or None."""
    path = os.path.join(directory(), kind, key)
    try:
        _require_private()
        with open(path, "rb", buffering=0) as file:
            size = max(os.fstat(file.fileno()).st_size - _CHECKSUM_SIZE, 0)
            content = mmap.mmap(file.fileno(), size, prot=mmap.PROT_READ) if size else b""
            checksum = os.pread(file.fileno(), _CHECKSUM_SIZE, size)
    except FileNotFoundError:
        return None
    except OSError as error:
        _unusable(error)
        return None
    if xxh3_128(content).digest() != checksum:
        warn(f"{path} is damaged, so it is made again")
        return None
    with suppress(OSError):  # A read-only cache still serves.
        os.utime(path)
    return content


def store(kind: str, key: str, *chunks: Bytes) -> None:
    """Keep the chunks, joined, as one item."""
    if (size := sum(memoryview(chunk).nbytes for chunk in chunks) + _CHECKSUM_SIZE) > LIMIT:
        return
    folder = os.path.join(directory(), kind)
    temporary = os.path.join(folder, f"{key}.{os.urandom(8).hex()}.part")
    try:
        os.makedirs(directory(), 0o700, exist_ok=True)
        _require_private()
        os.makedirs(folder, 0o700, exist_ok=True)
        digest = xxh3_128()
        with _named_when_whole(temporary) as file:
            for chunk in chunks:
                digest.update(chunk)
                file.write(chunk)
            file.write(digest.digest())
        with suppress(FileNotFoundError):  # Another run has just cleared the cache.
            os.replace(temporary, os.path.join(folder, key))
        _make_room(size)
    except OSError as error:
        _unusable(error)
    finally:
        with suppress(OSError):
            os.unlink(temporary)


@contextmanager
def _named_when_whole(path: str) -> Iterator[BufferedWriter]:
    """So that a run that is killed leaves no file, where the file system allows."""
    try:
        descriptor, is_named = os.open(os.path.dirname(path), os.O_TMPFILE | os.O_WRONLY, 0o600), False
    except OSError:
        descriptor, is_named = os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600), True
    with open(descriptor, "wb") as file:
        yield file
        file.flush()
        if not is_named:  # Python follows the link only if it is given a descriptor, which is unused.
            os.link(f"/proc/self/fd/{descriptor}", path, src_dir_fd=descriptor)


def _make_room(added: int) -> None:
    """A run stores an item for each module, and lists all the others only when it may have to remove some."""
    _room[directory()] = _room.get(directory(), 0) - added
    if _room[directory()] < 0:
        _room[directory()] = LIMIT - _shrink_to(LIMIT)[1]


def items() -> list[Item]:
    """Raises UnderglassError if the cache cannot be read."""
    try:
        return _items()
    except OSError as error:
        raise UnderglassError(f"{error.filename}: {error.strerror}; check its permissions") from None


def clear() -> list[Item]:
    """Remove every item, and return them. Runs that have one mapped keep it."""
    try:
        return _shrink_to(-1)[0]
    except OSError as error:
        raise UnderglassError(f"{error.filename}: {error.strerror}; check its permissions") from None


def _items() -> list[Item]:
    found = []
    for folder in _listing(directory()):
        for file in _listing(folder.path) if folder.is_dir(follow_symlinks=False) else ():
            with suppress(FileNotFoundError):
                status = file.stat(follow_symlinks=False)
                found.append(Item(status.st_mtime, folder.name, file.path, status.st_size))
    return found


def _listing(path: str) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(path))
    except FileNotFoundError:
        return []


def _shrink_to(limit: int) -> tuple[list[Item], int]:
    """Gives those removed, and the size of the rest."""
    kept, removed = sorted(_items(), reverse=True), []
    total = sum(item.size for item in kept)
    while kept and total > limit:
        removed.append(item := kept.pop())
        total -= item.size
        with suppress(FileNotFoundError):
            os.unlink(item.path)
    return removed, total


def _require_private() -> None:
    """Items are trusted as our own work, and tell what the user has looked at."""
    status = os.stat(directory())
    if status.st_uid != os.geteuid():
        raise PermissionError(0, "it belongs to another user")
    if status.st_mode & 0o022:
        raise PermissionError(0, "other users can write to it")
    if status.st_mode & 0o077:
        os.chmod(directory(), 0o700)


def _unusable(error: OSError) -> None:
    warn(
        f"the cache {directory()} cannot be used ({error.strerror}), so later runs repeat this work; "
        "point XDG_CACHE_HOME at a writable folder of your own"
    )
