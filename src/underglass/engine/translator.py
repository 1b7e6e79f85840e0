"""Joins a tool to the writer of translations. A run whose translations are all cached never imports this."""

from collections.abc import Callable, Sequence
from itertools import repeat
from typing import TYPE_CHECKING

from underglass.engine.blocks import GuestBlock, GuestInstruction, Origin
from underglass.engine.tool import Tool
from underglass.errors import ToolError
from underglass.symbols.module import ModuleFile
from underglass.x86.translate.discovery import Special
from underglass.x86.translate.probing import Attached, ProbingWriter
from underglass.x86.translate.translations import Source, Translations
from underglass.x86.translate.writer import Writer

if TYPE_CHECKING:
    from underglass.engine.snippets import Snippets

# How many instructions to translate ahead. A request costs as much as this many would if they never ran.
_AHEAD, _AHEAD_WITH_PROBES = 300, 40


class _Symbols(dict[str, int]):
    def __missing__(self, name: str) -> int:
        raise ToolError(
            f"the tool's image has no UG_HELPER({name.removeprefix('ug_helper_')}); define it there"
        )


class Translator:
    def __init__(self, tool: Tool, snippets: Callable[[], "Snippets"]) -> None:
        self._tool, self._snippets = tool, snippets
        self._symbols = _Symbols(tool.image.symbols)
        self._has_probes = type(tool).instrument is not Tool.instrument

    def translate(
        self,
        translations: Translations,
        source: Source,
        address: int,
        variant: int,
        file: ModuleFile | None,
        bias: int,
    ) -> None:
        """`bias` is what turns an address of the source into a link address of the file."""
        if not self._has_probes:
            Writer(translations, source, self._symbols).translate(address, variant, _AHEAD)
            return

        origins = repeat(Origin(file, bias, self._tool.shadow, self._snippets))

        def instrument(
            addresses: list[int],
            codes: list[bytes],
            specials: list[Special | None],
            variant: int,
            join: Callable[[], bool],
        ) -> tuple[Sequence[Attached], list[GuestInstruction]]:
            instructions = list(map(GuestInstruction, addresses, codes, specials, origins))
            block = GuestBlock(instructions, variant, translations, file, bias, join)
            self._tool.instrument(block)
            return block._first, instructions

        ProbingWriter(translations, source, self._symbols, instrument).translate(
            address, variant, _AHEAD_WITH_PROBES
        )
