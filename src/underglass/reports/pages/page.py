"""Puts the data, the scripts and the styles into one file."""

import base64
import hashlib
import html
import json
from collections.abc import Sequence
from importlib.resources import files
from string import Template

from underglass.reports.digest.changes import Comparison
from underglass.reports.digest.gather import Digest
from underglass.reports.digest.sources import Sources
from underglass.reports.pages.views import page_data

_LIBRARIES = ("vendor/d3.min.js", "vendor/d3-flamegraph.umd.min.js")
_LICENCES = {"d3": "vendor/d3.LICENSE", "d3-flame-graph": "vendor/d3-flamegraph.LICENSE"}
_SCRIPTS = (
    "elements.js",
    "source.js",
    "flame.js",
    "costs.js",
    "heap.js",
    "findings.js",
    "changes.js",
    "activity.js",
    "main.js",
)


def page(digest: Digest, changes: Sequence[Comparison], sources: Sources) -> list[str]:
    """Text from a target is only in the data, which the scripts never treat as markup.

    As a second defence, the page's policy lets nothing be fetched, and no other script run.
    """
    libraries, scripts = ("\n".join(map(_asset, names)) for names in (_LIBRARIES, _SCRIPTS))
    data = json.dumps(page_data(digest, changes, sources), separators=(",", ":"))
    return [
        Template(_asset("page.html")).substitute(
            allowed=" ".join(map(_hash, (libraries, scripts))),
            style=_asset("page.css"),
            licences=html.escape("\n".join(f"{name}\n\n{_asset(it)}" for name, it in _LICENCES.items())),
            data=data.replace("<", "\\u003c"),
            libraries=libraries,
            scripts=scripts,
        )
    ]


def _asset(name: str) -> str:
    return files(__package__).joinpath("assets", *name.split("/")).read_text(encoding="utf-8")


def _hash(script: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"
