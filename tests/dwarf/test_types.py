"""Signatures, layouts and variables, checked against what the compiler itself says."""

import subprocess

import pytest
from dwarf_forms import FORMS, HEADER, OTHER, open_info

from underglass.elf.file import ElfFile
from underglass.elf.symbols import static_symbols
from underglass.errors import InputError
from underglass.symbols.symbolizer import Symbolizer

every_form = pytest.mark.parametrize("form", FORMS)
each_compiler = pytest.mark.parametrize("compiler", ["g++", "clang++"])


def line_of(text, source):
    return source[: source.index(text)].count("\n") + 1


def output_of(program):
    return subprocess.run([program], capture_output=True, text=True, check=True).stdout


@every_form
def test_functions_by_name_and_by_address(built, form):
    info, symbols = open_info(built(form)), static_symbols(ElfFile.open(built(form).with_name("linked")))
    measure = info.function("measure")
    assert measure.link_address == symbols.find("measure").link_address
    assert info.function_at(measure.link_address + 1).entry == measure.entry
    assert (measure.path.split("/")[-1], measure.line) == ("other.cpp", line_of("double measure", OTHER))
    assert [(each.name, each.type.resolved.kind) for each in measure.signature.parameters] == [
        ("from", "struct"),
        ("turn", "enum"),
        ("nodes", "pointer"),
        ("hidden", "pointer"),
    ]
    assert (measure.signature.result.encoding, measure.signature.result.size) == ("float", 8)

    scaled = info.function("_ZNK8geometry5Shape6scaledEi")
    assert scaled.entry == info.function("geometry::Shape::scaled").entry
    assert str(scaled) == "int geometry::Shape::scaled(int factor)"
    assert [each.is_artificial for each in scaled.signature.parameters] == [True, False]
    assert info.function("scaled") is None
    assert {"main", "local", "measure", "pass"} <= {each.name for each in info.functions()}

    owner, shape = (each.type for each in info.function("pass").signature.parameters)
    assert (owner.is_passed_by_reference, shape.target.is_passed_by_reference) == (True, True)
    assert measure.signature.parameters[0].type.is_passed_by_reference is False
    destructor = info.function_at(symbols.find("_ZN8geometry5ShapeD2Ev").link_address)
    assert [each.name for each in destructor.signature.parameters] == ["this"]


@every_form
def test_layouts(built, form):
    info = open_info(built(form))
    node = info.type("Node_t").resolved
    assert (node.name, node.size, node.alignment) == ("Node", 32, 8)
    assert [(each.name, each.offset, each.bit_offset, each.bit_size) for each in node.members] == [
        ("next", 0, 0, 0),
        ("low", 8, 0, 3),
        ("middle", 8, 3, 13),
        ("high", 10, 0, 40),
        (None, 16, 0, 0),
        ("compare", 24, 0, 0),
    ]
    assert node.members[0].type.target.resolved.name == "Node"
    assert str(node.members[5].type) == "int (*)(const void *, ...)"
    array = node.members[4].type.members[1].type
    assert (str(array), array.size, array.count, array.target.count) == ("char[2][3]", 6, 2, 3)
    turn = info.type("enum geometry::Turn")
    assert (turn.size, turn.enumerators) == (2, {"left": -1, "none": 0, "right": 300})
    assert info.type("struct Hidden").size == 24
    assert info.type("union Hidden") is info.type("Point") is None


@every_form
def test_variables_and_the_addresses_of_a_line(built, form):
    info, symbols = open_info(built(form)), static_symbols(ElfFile.open(built(form).with_name("linked")))
    nodes = info.variable("nodes")
    assert (nodes.link_address, nodes.type.size) == (symbols.find("nodes").link_address, 128)
    count = info.variable("geometry::Shape::count")
    assert count.link_address == symbols.find("_ZN8geometry5Shape5countE").link_address
    if "lto" not in form:  # where GCC gives thread-local variables no location
        per_thread = info.variable("per_thread")
        assert (per_thread.link_address, per_thread.tls_offset) == (
            None,
            symbols.find("per_thread").link_address,
        )

    line = line_of("// leaf", HEADER)
    addresses = info.line_addresses("shared.h", line)
    callers = {info.function_at(address).name for address in addresses}
    assert callers == {"local", "measure", "geometry::Shape::scaled"}
    assert info.line_addresses("ared.h", line) == info.line_addresses("other/shared.h", line) == []


CLASSES = {
    "Plain": "int a;",
    "Constructor": "Constructor() {} Constructor(int) {} int a;",
    "Destructor": "~Destructor() {} int a;",
    "DefaultedDestructor": "~DefaultedDestructor() = default; int a;",
    "Copy": "Copy() {} Copy(const Copy &) {} int a;",
    "Move": "Move() {} Move(Move &&) {} int a;",
    "DefaultedCopy": "DefaultedCopy() {} DefaultedCopy(const DefaultedCopy &) = default; int a;",
    "DeletedCopy": "DeletedCopy() {} DeletedCopy(const DeletedCopy &) = delete; int a;",
    "MoveOnly": "MoveOnly() {} MoveOnly(const MoveOnly &) = delete; MoveOnly(MoveOnly &&) = default; int a;",
    "Assigns": "Assigns &operator=(const Assigns &) { return *this; } int a;",
    "MoveAssigns": "MoveAssigns &operator=(MoveAssigns &&) { return *this; } int a;",
    "Converts": "Converts() {} Converts(const Plain &) {} int a;",
    "TwoArguments": "TwoArguments() {} TwoArguments(const TwoArguments &, int) {} int a;",
    "Template": "Template() {} template <class T> Template(T &) {} int a;",
    "Virtual": "virtual void f() {} int a;",
    "Holds": "Destructor held[1]; int a;",
    "Points": "Destructor *held; static Destructor shared; int a;",
    "Derives : Copy": "int b;",
    "Shares : virtual Plain": "int b;",
    "String": "std::string held;",
    "View": "std::string_view held;",
    "Unique": "std::unique_ptr<int> held;",
    "Pair": "std::pair<int, int> held;",
    "Tuple": "std::tuple<int> held;",
    "Optional": "std::optional<int> held;",
    "OptionalCopy": "std::optional<Copy> held;",
    "Atomic": "std::atomic<int> held;",
}


@each_compiler
def test_passing_by_reference_is_as_the_compiler_does_it(compile_cpp, compiler):
    """Each function tells whether its argument arrived in the caller's frame, as a copy never does."""
    names = [head.split()[0] for head in CLASSES]
    source = "".join(f"#include <{name}>\n" for name in ("atomic", "memory", "optional", "string", "tuple"))
    source += "".join(f"struct {head} {{ {body} }};\n" for head, body in CLASSES.items())
    for name in names:
        source += f"int take_{name}({name} value) {{ return (void *)&value > __builtin_frame_address(0); }}\n"
    calls = "".join(f'__builtin_printf("%d ", take_{name}({name}()));' for name in names)
    program = compile_cpp(f"{source} int main() {{ {calls} }}", "-g -std=c++17", compiler=compiler)
    expected = dict(zip(names, (word == "1" for word in output_of(program).split()), strict=True))
    assert set(expected.values()) == {True, False}
    info = open_info(program)
    found = {name: info.function(f"take_{name}").signature.parameters[0].type for name in names}
    assert {name: type.is_passed_by_reference for name, type in found.items()} == expected


SHAPES = {
    "packed": "struct __attribute__((packed)) { char a; int b; long c : 33; }",
    "aligned": "struct __attribute__((aligned(64))) { char a; }",
    "flexible": "struct { short a; int rest[]; }",
    "empty_array": "struct { short a; int rest[0]; }",
    "wide": "union { long double a; __int128 b; }",
    "complex_pair": "_Complex float",
    "vector": "float __attribute__((vector_size(16)))",
    "large_enum": "enum { huge = 0xffffffffffffffff }",
    "atomic": "_Atomic long",
}


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_sizes_and_alignments_are_the_compilers(compile_c, compiler):
    source = "".join(f"typedef {text} {name}; {name} a_{name};\n" for name, text in SHAPES.items())
    calls = "".join(f'printf("%zu %zu\\n", sizeof({name}), _Alignof({name}));' for name in SHAPES)
    program = compile_c(f"#include <stdio.h>\n{source} int main() {{ {calls} }}", "-g", compiler=compiler)
    info = open_info(program)
    types = [info.variable(f"a_{name}").type for name in SHAPES]
    assert [f"{type.size} {type.alignment}" for type in types] == output_of(program).splitlines()
    assert info.type("large_enum").resolved.enumerators == {"huge": 2**64 - 1}
    assert [info.type(name).resolved.members[1].type.count for name in ("flexible", "empty_array")] == [
        None,
        0,
    ]


def test_a_function_that_is_only_declared_has_its_signature(compile_c):
    source = """#include <stdlib.h>
        int main(int argc, char **argv) { return strtol(argv[0], 0, argc); }"""
    strtol = open_info(compile_c(source, "-g -O1")).function("strtol")
    assert strtol.link_address is None
    assert str(strtol) == "long int strtol(const char *restrict, char **restrict, int)"


@pytest.mark.parametrize(
    ("compiler", "flag"), [("gcc", "-g1"), ("clang", "-gline-tables-only"), ("g++", "-g1")]
)
def test_no_signature_is_made_up_where_types_were_left_out(compile_c, compiler, flag):
    source = """static inline __attribute__((always_inline)) int twice(int x) { return 2 * x; }
        int main(int argc, char **argv) { return twice(argc); }"""
    assert open_info(compile_c(source, flag, compiler=compiler)).function("main").signature is None


def test_a_struct_that_units_define_differently_stays_incomplete(compile_c, tmp_path):
    (tmp_path / "a.c").write_text("struct one { int a; } a1; struct two { int a; } a2;")
    (tmp_path / "b.c").write_text("struct two { long a, b; } b2;")
    source = "struct one *p1; struct two *p2; int main() {}"
    info = open_info(compile_c(source, f"-g {tmp_path}/a.c {tmp_path}/b.c"))
    assert info.variable("p1").type.target.size == 4
    assert info.variable("p2").type.target.size is None


@each_compiler
def test_parameter_packs_and_member_pointers(compile_cpp, compiler):
    source = """struct S { int n; void f() {} };
        template <class... T> void all(int first, T... rest) {}
        int main() { all(1, &S::n, &S::f, nullptr); }"""
    info = open_info(compile_cpp(source, "-g", compiler=compiler))
    [function] = (each for each in info.functions() if each.name.startswith("all<"))
    assert [each.type.size for each in function.signature.parameters] == [4, 8, 16, 8]
    assert str(function.signature.parameters[1].type) == "int S::*"


def test_an_alias_has_its_targets_signature_and_an_ifunc_not_its_resolvers(compile_c):
    source = """long real(long count) { return count; }
        __asm__(".globl alias; .set alias, real");
        static void *resolve(void) { return real; }
        long chosen(long) __attribute__((ifunc("resolve")));
        int main() {}"""
    symbolizer = Symbolizer(ElfFile.open(compile_c(source, "-g")))
    assert str(symbolizer.function("alias")) == "long int real(long int count)"
    assert "resolve" not in str(symbolizer.function("chosen"))


@each_compiler
@pytest.mark.parametrize("flags", ["-gdwarf-4", "-gdwarf-5 -fdebug-types-section", "-g -gsplit-dwarf"])
def test_enumerators_by_name(compile_cpp, compiler, flags, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)  # where Clang writes the .dwo file
    source = """enum Color { RED = -1, GREEN } color;
        enum { LIMIT = 1ul << 63 } limit;
        namespace n { enum class Mode : char { RED = 7 } mode; }
        namespace n { struct Box { enum Lid { OPEN = 200 } lid; } box; }
        namespace { enum Side { LEFT = 4 }; }
        int main() { volatile Side side = LEFT; return limit; }"""
    info = open_info(compile_cpp(source, flags, compiler=compiler))
    expected = {"RED": -1, "Color::RED": -1, "GREEN": 0, "LIMIT": 1 << 63, "n::Mode::RED": 7, "LEFT": 4}
    expected |= {"n::Box::OPEN": 200, "n::Box::Lid::OPEN": 200, "n::RED": None, "OPEN": None, "Color": None}
    assert {name: info.enumerator(name) for name in expected} == expected


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_enumerators_of_c_are_global_and_may_clash(compile_c, compiler):
    other = compile_c("enum { IDLE = 1, SAME = 5 } other;", "-g -c", "other.o", compiler)
    source = "struct job { enum { IDLE, SAME = 5, BUSY } state; } job; int main() {}"
    info = open_info(compile_c(source, f"-g {other}", compiler=compiler))
    assert (info.enumerator("BUSY"), info.enumerator("SAME")) == (6, 5)
    with pytest.raises(InputError, match="`IDLE` is 0 and 1 in different source files"):
        info.enumerator("IDLE")
