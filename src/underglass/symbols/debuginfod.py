"""Downloading a debug file by build id, through the web API that debuginfod(8) documents."""

import os
import time
from collections.abc import Callable

from underglass import cache
from underglass.elf.file import ElfFile
from underglass.errors import ElfError, InputError, warn

_KIND = "debuginfod"
_ASK_AGAIN_AFTER = 600  # seconds, once a server has said that it lacks a file


def fetch(servers: list[str], build_id: bytes, objection: Callable[[ElfFile], str | None]) -> ElfFile | None:
    """The first file to which there is no objection. It is downloaded once, and then read from the cache."""
    if content := cache.load(_KIND, build_id.hex()):
        return ElfFile(content, os.path.join(cache.directory(), _KIND, build_id.hex()))
    for server in servers:
        url = f"{server.rstrip('/')}/buildid/{build_id.hex()}/debuginfo"
        miss_key = cache.key(os.fsencode(url))
        missed = cache.load(_KIND, miss_key)
        if missed and 0 <= time.time() - int(missed[:]) < _ASK_AGAIN_AFTER:
            continue
        try:
            if (content := _download(url)) is None:
                cache.store(_KIND, miss_key, b"%d" % time.time())
            elif reason := objection(file := ElfFile(content, url)):
                warn(f"ignoring {url}: {reason}; tell whoever runs the server")
            else:
                cache.store(_KIND, build_id.hex(), content)
                return file
        except ElfError as error:
            warn(f"ignoring {error}")
        except OSError as error:
            warn(f"cannot download {url}: {getattr(error, 'reason', error)}; check DEBUGINFOD_URLS")
    return None


def _download(url: str) -> bytes | None:
    """None if the server does not have the file."""
    from http.client import HTTPException
    from urllib.error import HTTPError, URLError
    from urllib.request import urlopen

    limit = _setting("DEBUGINFOD_MAXSIZE", cache.LIMIT)
    too_large = OSError(f"it is over {limit} bytes, which DEBUGINFOD_MAXSIZE sets")
    try:
        with urlopen(url, timeout=_setting("DEBUGINFOD_TIMEOUT", 90)) as response:
            stated = int(response.headers.get("Content-Length", 0))
            if stated > limit:
                raise too_large
            chunks, size = [], 0
            while chunk := response.read(1 << 20):
                chunks.append(chunk)
                if (size := size + len(chunk)) > limit:
                    raise too_large
    except URLError as error:
        is_absent = (
            error.code == 404 if isinstance(error, HTTPError) else isinstance(error.reason, FileNotFoundError)
        )
        if is_absent:
            return None
        raise
    except (HTTPException, ValueError) as error:
        raise OSError(str(error)) from None
    if size < stated:
        raise OSError(f"it stopped after {size} of {stated} bytes")
    return b"".join(chunks)


def _setting(name: str, default: int) -> int:
    try:
        return max(int(os.environ.get(name) or 0), 0) or default
    except ValueError:
        raise InputError(f"{name} is '{os.environ[name]}'; give a whole number, or unset it") from None
