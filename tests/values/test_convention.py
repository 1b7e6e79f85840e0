"""Random signatures: what is captured must be what the compiler was told to pass."""

import random

import pytest

from underglass.analysis.calls.debug_types import DebugPrototypes
from underglass.analysis.calls.types import Array, Field, Float, Integer, Length, Prototype, Struct
from underglass.elf.file import ElfFile

SCALARS = {
    "signed char": Integer(1, "signed"),
    "unsigned short": Integer(2, "unsigned"),
    "int": Integer(4, "signed"),
    "long": Integer(8, "signed"),
    "__int128": Integer(16, "signed"),
    "float": Float(4),
    "double": Float(8),
    "long double": Float(16),
}
WEIGHTS = [3, 3, 5, 4, 1, 8, 6, 1]
SEEDS = [1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 12))]
ANY = type("Any", (), {"__eq__": lambda *_: True})()


class Generator:
    """Each method gives a C type's name, our type, its size and alignment, an initialiser and its JSON."""

    def __init__(self, seed, packs):
        self.packs = packs
        self.draw = random.Random(seed)
        self.definitions = []

    def value(self, depth=0):
        return self.aggregate(depth) if self.draw.random() < (0.5, 0.2, 0)[depth] else self.scalar()

    def scalar(self):
        [name] = self.draw.choices(list(SCALARS), WEIGHTS)
        type, number = SCALARS[name], self.draw.randint(1, 127)
        if isinstance(type, Float):
            return name, type, type.size, type.size, f"{number}.25", number + 0.25
        shift = 8 * type.size - 8
        sign = -1 if type.style == "signed" else 1
        return (
            name,
            type,
            type.size,
            type.size,
            f"{sign} * (({name}){number} << {shift})",
            sign * number << shift,
        )

    def aggregate(self, depth):
        kind = self.draw.choices(["plain", "union", "packed", "aligned"], [8, 2, self.packs, 1])[0]
        fields, lines, initialisers, expected = [], [], [], {}
        end, widest = 0, 16 if kind == "aligned" else 1
        for index in range(self.draw.choice([1, 1, 2, 2, 2, 3, 4])):
            name, type, size, alignment, initialiser, value = self.value(depth + 1)
            suffix = ""
            if self.draw.random() < 0.15:
                count = self.draw.randint(1, 3)
                type, size, suffix = Array(type, Length("constant", count)), size * count, f"[{count}]"
                initialiser, value = "{" + ", ".join([initialiser] * count) + "}", [value] * count
            alignment = 1 if kind == "packed" else alignment
            offset = 0 if kind == "union" else end + -end % alignment
            end, widest = max(end, offset + size), max(widest, alignment)
            fields.append(Field(f"f{index}", type, offset))
            lines.append(f"{name} f{index}{suffix};")
            live = kind != "union" or not index
            initialisers += [initialiser] * live
            expected[f"f{index}"] = value if live else ANY
        struct = Struct(tuple(fields), end + -end % widest)
        struct.alignment = widest if kind in ("packed", "aligned") else 0
        words = {"union": "union", "packed": "struct __attribute__((packed))"}
        words["aligned"] = "struct __attribute__((aligned(16)))"
        name = f"t{len(self.definitions)}"
        self.definitions.append(f"typedef {words.get(kind, 'struct')} {{ {' '.join(lines)} }} {name};")
        return name, struct, struct.size, widest, "{" + ", ".join(initialisers) + "}", expected


def random_calls(seed, count, packs):
    """The prototypes, the C that defines the functions, the C that calls them, and the expected values."""
    generator = Generator(seed, packs)
    prototypes, functions, callers, expected = [], [], [], []
    for index in range(count):
        result, *parameters = (generator.value() for _ in range(generator.draw.randint(2, 15)))
        prototypes.append(Prototype(result[1], tuple(each[1] for each in parameters)))
        head = f"{result[0]} f{index}({', '.join(f'{each[0]} p{n}' for n, each in enumerate(parameters))})"
        given = ", ".join(f"({each[0]}){each[4]}" for each in parameters)
        functions.append(f"{head} {{ return ({result[0]}){result[4]}; }}")
        callers.append(f"{head}; void c{index}(void) {{ SPY({index}, f{index})({given}); }}")
        expected.append(([each[5] for each in parameters], result[5]))
    sources = ("\n".join(generator.definitions + each) for each in (functions, callers))
    return prototypes, *sources, expected


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("origin", ["declared", "DWARF"])
def test_values_are_found_where_gcc_passes_them(spy, compile_c, seed, origin):
    # DWARF does not say that a struct is packed, which shows only if a member is out of alignment.
    prototypes, functions, callers, expected = random_calls(seed, 200, packs=origin != "DWARF")
    library = compile_c(functions, "-g -Wno-psabi", "librandom.so", "gcc")
    if origin == "DWARF":
        found = DebugPrototypes(ElfFile.open(library))
        prototypes = [found.named(f"f{index}") for index in range(len(prototypes))]
    shown = spy(prototypes, "".join(f"c{index}();" for index in range(len(expected))), callers, link=library)
    for index, (call, values) in enumerate(zip(shown, expected, strict=True)):
        assert values == (call.arguments, call.result), f"f{index} in {library.with_suffix('.c')}"


def test_bit_fields_make_an_eightbyte_an_integer(spy):
    fields = (Field("a", Float(4), 0), Field("b", Integer(4, "signed"), 4, 0, 5), Field("c", Float(8), 8))
    above = "typedef struct { float a; int b: 5; double c; } T; T same(T t) { return t; }"
    type = Struct(fields, 16)
    [call] = spy([Prototype(type, (type,))], "SPY(0, same)((T){1, -2, 3});", above)
    assert call.arguments[0] == call.result == {"a": 1, "b": -2, "c": 3}


def test_an_inner_union_that_belongs_in_memory_takes_the_outer_one_there(spy):
    inner = Struct((Field("i", Integer(4, "signed"), 0), Field("l", Float(16), 0)), 16)
    outer = Struct((Field("wide", Integer(16, "signed"), 0), Field("inner", inner, 0)), 16)
    above = "typedef union { __int128 wide; union { int i; long double l; } inner; } T;"
    prototype = Prototype(Integer(4, "hex"), (outer, Integer(4, "signed")))
    [call] = spy([prototype], "SPY(0, nothing)((T){5}, 6);", above)
    assert (call.arguments[0]["wide"], call.arguments[1]) == (5, 6)
