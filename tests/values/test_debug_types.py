"""Real calls, shown with the prototypes that a library's debug information gives."""

import re
import subprocess
import sys

import pytest

from underglass.analysis.calls.debug_types import DebugPrototypes
from underglass.analysis.calls.types import Float, Integer, Pointer
from underglass.elf.file import ElfFile
from underglass.elf.symbols import static_symbols
from underglass.errors import UnderglassWarning

C_TYPES = """
    #include <stddef.h>
    struct size { int width, height; };
    enum unit { FEET, METRES, NONE = -1 };
    struct item { const char *label; char code[4]; struct item *next; unsigned on: 1; int level: 4;
                  enum { LOW, MID, HIGH } grade: 2; union { int whole; char *text; }; short tail[]; };
    struct handle { int state[4], a[4], b[4], c[4], d[4], e[4], f[4]; };
    struct opaque;
    struct __attribute__((packed)) tight { char c; int n; };
    typedef float vector __attribute__((vector_size(16)));
"""
# A function's head, its body, the arguments of a call, and how that is shown.
C_CALLS = [
    (
        "double area(const struct size *s, enum unit u, const char *l, double scale)",
        "return s->width * s->height * scale;",
        '&(struct size){3, 4}, METRES, "floor", 0.5',
        '({ width = 3, height = 4 }, METRES, "floor", 0.500000) = 6.000000',
    ),
    (
        "struct size flip(struct size s, _Bool b, char c, unsigned char u, float f)",
        "return (struct size){s.height, s.width};",
        "(struct size){1, 2}, 1, 'c', 200, 0.25",
        "({ width = 1, height = 2 }, true, 'c', 200, 0.250000) = { width = 2, height = 1 }",
    ),
    (
        "enum unit item(struct item *i)",
        "return NONE;",
        '&(struct item){"a", "xy", 0, 1, -2, HIGH, {.text = (char *)16}}',
        '({ label = "a", code = "xy", next = 0, on = 1, level = -2, grade = HIGH, whole = 16, text = 0x10, '
        "tail = ... }) = NONE",
    ),
    (
        "void pointers(struct handle *h, struct opaque *o, void **p, unsigned char *b, int *n, wchar_t *w)",
        "",
        '&(struct handle){}, 0, &(void *){0}, "bytes", &(int){5}, L"wide"',
        '(@, 0, @, @, 5, "wide") = <void>',
    ),
    (
        "_Complex double twice(_Complex float z, long double l)",
        "return 2 * z;",
        "1 + 2i, 3",
        "({ real = 1.000000, imag = 2.000000 }, 3.000000) = { real = 2.000000, imag = 4.000000 }",
    ),
    (
        "int tight(struct tight t, int n)",
        "return t.n;",
        "(struct tight){0, 1}, 2",
        "({ c = '\\0', n = 1 }, 2) = 1",
    ),
    ("int some(int n, ...)", "return n;", "1, 2", "(1, ...) = 1"),
    ("vector wide(int n, vector v, double d)", "return v;", "1, (vector){}, 2", "(1, ?, ?) = ?"),
    ("__float128 quad(int n, __float128 q)", "return q;", "1, 2", "(1, ?) = ?"),
]
CPP_TYPES = """
    struct Plain { int a, b; };
    struct Owner { int id; ~Owner(); };
    struct Empty {};
    struct Child : Empty, Plain { int a; static int count; };
    struct Shape { virtual ~Shape(); int sides = 3; };
    struct Counter { int n; int add(int by); };
"""
CPP_DEFINITIONS = "Owner::~Owner() {} Shape::~Shape() {} int Counter::add(int by) { return n + by; }"
CPP_CALLS = [
    (
        "Owner pass(Owner o, int n)",
        "return {o.id + n};",
        "Owner{4}, 5",
        "({ id = 4 }, 5) = { id = 9 }",
    ),
    (
        "const int &refer(const Plain &p, int &&n, const char *&s)",
        "return p.b;",
        '{1, 2}, 3, *new const char *("s")',
        '({ a = 1, b = 2 }, 3, "s") = 2',
    ),
    (
        "int derived(Empty, Child c, const Shape *s, decltype(nullptr), int Plain::*m)",
        "return c.*m;",
        "{}, {{}, {1, 2}, 3}, new Shape, nullptr, &Plain::b",
        "({ }, { Plain::a = 1, b = 2, a = 3 }, { sides = 3 }, 0, 4) = 2",
    ),
]


def name_in(head):
    return re.search(r"(\w+)\(", head)[1]


def shown(calls):
    return [re.sub(r"0x[0-9a-f]{12}\b", "@", call.text) for call in calls]


def prototypes_by_symbol(path):
    file = ElfFile.open(path)
    found = DebugPrototypes(file)
    return {each.name: found.at(each.link_address) for each in static_symbols(file) if each.type == 2}


@pytest.mark.parametrize("build", ["gcc -O2", "gcc -O2 -flto", "gcc -gdwarf-2", "clang -O2"])
def test_c_types(spy, compile_c, build):
    compiler, flags = build.split(" ", 1)
    source = C_TYPES + "".join(f"{head} {{ {body} }}" for head, body, *_ in C_CALLS)
    library = compile_c(source, f"-g {flags}", "libtypes.so", compiler)
    found = DebugPrototypes(ElfFile.open(library))
    names = [name_in(row[0]) for row in C_CALLS]
    body = "".join(f"SPY({n}, {names[n]})({row[2]});" for n, row in enumerate(C_CALLS))
    above = C_TYPES + "".join(f"{row[0]};" for row in C_CALLS)
    assert shown(spy(map(found.named, names), body, above, link=library)) == [row[3] for row in C_CALLS]


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_cpp_classes_references_and_this(spy, compile_cpp, compiler):
    functions = "".join(f'extern "C" {head} {{ {body} }}' for head, body, *_ in CPP_CALLS)
    library = compile_cpp(
        CPP_TYPES + CPP_DEFINITIONS + functions, "-g -O2 -std=c++17", "libtypes.so", compiler
    )
    found = DebugPrototypes(ElfFile.open(library))
    names = [name_in(row[0]) for row in CPP_CALLS] + ["_ZN7Counter3addEi"]
    body = "".join(f"SPY({n}, {names[n]})({row[2]});" for n, row in enumerate(CPP_CALLS))
    body += f"SPY({len(CPP_CALLS)}, {names[-1]})(new Counter{{1}}, 2);"
    above = CPP_TYPES + "".join(f'extern "C" {row[0]};' for row in CPP_CALLS)
    above += f'extern "C" int {names[-1]}(Counter *, int);'
    calls = spy(map(found.named, names), body, above, link=library, language="cpp")
    assert shown(calls) == [row[3] for row in CPP_CALLS] + ["(@, 2) = 3"]


def test_rust_scalars_and_slices_are_shown_and_other_aggregates_are_not(spy, need, tmp_path):
    source = """pub struct Point { pub x: i32, pub y: i32 }
        #[no_mangle] pub fn known(n: i32, s: &str, v: &[u16], f: f64, p: &Point) -> bool { true }
        #[no_mangle] pub fn partly(n: u8, p: Point, m: i32) -> char { 'r' }
        #[no_mangle] pub fn owned(n: u8) -> String { String::new() }"""
    (tmp_path / "types.rs").write_text(source)
    options = ["-g", "-Awarnings", "--crate-type=cdylib", "types.rs"]
    subprocess.run([need("rustc"), *options], cwd=tmp_path, check=True)
    found = DebugPrototypes(ElfFile.open(tmp_path / "libtypes.so"))
    body = 'SPY(0, known)(1, "abc", 2L, (short[]){7, 8}, 2L, 0.5, (int[]){3, 4}); SPY(1, partly)(1, 2, 3, 4);'
    prototypes = [found.named("known"), found.named("partly")]
    assert shown(spy(prototypes, body, "void known(), partly();", link="-ltypes")) == [
        '(1, { data_ptr = "ab", length = 2 }, { data_ptr = [ 7, 8 ], length = 2 }, 0.500000, '
        "{ x = 3, y = 4 }) = true",
        "(1, ?, ?) = 'r'",
    ]
    assert found.named("owned") is None


CHANGEABLE = """
    __attribute__((noinline)) static int scale(int unused, const int *value, int by) { return *value * by; }
    int main(int argc, char **argv) { int other = argc + 1; return scale(1, &argc, 7) + scale(2, &other, 7); }
"""


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_a_function_that_the_optimiser_changed_has_no_prototype(compile_c, compiler):
    optimised = prototypes_by_symbol(compile_c(CHANGEABLE, "-g -O2", "optimised", compiler))
    assert [found for name, found in optimised.items() if name.startswith("scale")] == [None]
    assert len(optimised["main"].parameters) == 2
    assert len(prototypes_by_symbol(compile_c(CHANGEABLE, "-g", "plain", compiler))["scale"].parameters) == 3


def test_a_parameter_that_clang_leaves_out_does_not_shift_the_others(compile_cpp):
    source = """template <class, class> struct Owner { int v; ~Owner() {} };
        Owner<int, char> lost(Owner<int, char> unused, int b) { return {b}; }
        int kept(Owner<int, char> &a, int (*b)(int, int), ...) { return a.v; }
        int main() {}"""
    found = prototypes_by_symbol(compile_cpp(source, "-g", compiler="clang++"))
    lost, kept = (next(it for name, it in found.items() if word in name) for word in ("lost", "kept"))
    assert lost is None or len(lost.parameters) == 2
    assert kept is not None


def test_go_functions_have_no_prototype(need, tmp_path):
    (tmp_path / "main.go").write_text(
        "package main\n//go:noinline\nfunc f(n int) int { return n }\nfunc main() { f(1) }"
    )
    subprocess.run([need("go"), "build", "-o", "program", "main.go"], cwd=tmp_path, check=True)
    assert DebugPrototypes(ElfFile.open(tmp_path / "program")).named("main.f") is None


def test_an_ifunc_does_not_get_its_resolvers_prototype_and_an_alias_gets_its_targets(compile_c):
    source = """static int plain(int n) { return n; }
        void *resolve(void) __asm__("chosen"); void *resolve(void) { return plain; }
        __asm__(".type chosen, @gnu_indirect_function");
        double target(double d) { return d; } double other(double) __attribute__((alias("target")));"""
    found = DebugPrototypes(ElfFile.open(compile_c(source, "-g", "libnames.so", "gcc")))
    assert found.named("chosen") is None
    assert found.named("other").parameters == (Float(8),)
    assert found.named("absent") is None


def test_a_callers_declaration_serves_and_old_style_floats_are_doubles(compile_c):
    source = """int elsewhere(const char *, short); int undeclared();
        int old(f) float f; { return elsewhere("", f) + undeclared(1); }"""
    file = ElfFile.open(compile_c(source, "-g -O2", "libcaller.so", "gcc"))
    found = DebugPrototypes(file)
    text, number = found.named("elsewhere").parameters
    assert isinstance(text, Pointer) and number == Integer(2, "signed")
    assert found.named("undeclared") is None
    assert found.named("old").parameters == (Float(8),)
    assert found.at(static_symbols(file).find("old").link_address + 1) is None


def test_a_stripped_library_is_described_by_its_debug_file(compile_c, need, tmp_path):
    library = compile_c("double f(double d) { return d; }", "-g", "libstripped.so")
    objcopy = need("objcopy")
    subprocess.run([objcopy, "--only-keep-debug", library, "kept.debug"], cwd=tmp_path, check=True)
    subprocess.run([objcopy, "-S", "--add-gnu-debuglink=kept.debug", library], cwd=tmp_path, check=True)
    assert DebugPrototypes(ElfFile.open(library)).named("f").parameters == (Float(8),)


def test_damage_gives_a_warning_and_no_prototype(compile_c):
    library = compile_c("int f(int n) { return n; }", "-g", "libdamaged.so")
    section = ElfFile.open(library).section(".debug_abbrev")
    data = bytearray(library.read_bytes())
    data[section.file_offset : section.file_offset + section.size] = b"\xff" * section.size
    with pytest.warns(UnderglassWarning, match="damaged"):
        assert DebugPrototypes(ElfFile(bytes(data), "libdamaged.so")).named("f") is None


def test_a_file_without_debug_information_does_not_load_the_reader(compile_c):
    script = f"""if True:
        import sys
        from underglass.analysis.calls.debug_types import DebugPrototypes, ElfFile
        found = DebugPrototypes(ElfFile.open({str(compile_c("int main() {}"))!r}))
        print(found.named("main"), found.at(0x1000), "underglass.dwarf.info" in sys.modules)"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "None None False\n"
