"""ELF files: sections, segments, symbols, relocations, the PLT and function ranges."""
