"""`underglass cache`: show or clear the cache."""

import argparse

from underglass import cache


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="underglass cache", description="Show or clear what is kept to make later runs faster."
    )
    parser.add_argument("action", choices=("info", "clear"))
    if parser.parse_args(arguments).action == "clear":
        print(f"removed {_amount(cache.clear())} from {cache.directory()}")
        return 0
    items = cache.items()
    print(f"{cache.directory()}: {_amount(items)}; the limit is {cache.LIMIT >> 20} MiB")
    for kind in sorted({item.kind for item in items}):
        print(f"  {kind:<12}{_amount([item for item in items if item.kind == kind])}")
    return 0


def _amount(items: list[cache.Item]) -> str:
    return f"{len(items)} item{'s' * (len(items) != 1)}, {sum(item.size for item in items) / 2**20:.1f} MiB"
