"""`underglass shims`: links for clients that insist on a peer's name."""

import argparse
import os
import sys

from underglass.cli.commands import SHIMS
from underglass.errors import InputError


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="underglass shims",
        description=f"Make {', '.join(SHIMS)} in a folder. They need nothing from the environment.",
    )
    parser.add_argument("folder", metavar="DIR", help="made if it is missing; put it first on PATH")
    folder, target = parser.parse_args(arguments).folder, os.path.realpath(sys.argv[0])
    paths = [os.path.join(folder, name) for name in SHIMS]
    for path in filter(os.path.lexists, paths):
        if not os.path.islink(path) or os.path.basename(os.readlink(path)) != os.path.basename(target):
            raise InputError(f"{path} is there already, and is not ours; choose another folder")
    try:
        os.makedirs(folder, exist_ok=True)
        for path in paths:
            if os.path.lexists(path):
                os.unlink(path)
            os.symlink(target, path)
    except OSError as error:
        raise InputError(
            f"{error.filename2 or error.filename}: {error.strerror}; choose another folder"
        ) from None
    print(*paths, sep="\n")
    return 0
