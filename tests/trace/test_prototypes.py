import contextlib
import random
import re
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

from underglass.analysis.calls import types as t
from underglass.analysis.calls.constants import ENUMS, FLAGS
from underglass.analysis.calls.values.program import Limits, compile_prototype
from underglass.analysis.calls.vocabulary import ADDRESS, STRING, STRUCTS, named_type
from underglass.errors import InputError, UnderglassWarning
from underglass.tools.trace.prototypes import PrototypeLibrary, library

pytestmark = pytest.mark.filterwarnings("error")

INT = t.Integer(4, "signed")
BUNDLED = [Path(library.BUNDLED_DIRECTORY, name) for name in library.BUNDLED_FILES]
HEADERS = """
    alloca arpa/inet asm/prctl assert ctype dirent dlfcn err errno error execinfo fcntl fenv fnmatch glob grp
    iconv ifaddrs inttypes langinfo libintl link linux/futex locale malloc math net/if netdb netinet/tcp
    netinet/udp poll pthread pwd regex sched semaphore setjmp signal spawn stddef stdio stdio_ext stdlib
    string sys/auxv sys/epoll sys/eventfd sys/file sys/inotify sys/ioctl sys/mman sys/prctl sys/random
    sys/resource sys/sendfile sys/signalfd sys/socket sys/stat sys/statfs sys/statvfs sys/sysinfo sys/time
    sys/timerfd sys/times sys/uio sys/utsname sys/wait sys/xattr syslog termios time ucontext unistd utime
    wchar wctype
"""
INCLUDES = "#define _GNU_SOURCE\n" + "".join(f"#include <{name}.h>\n" for name in HEADERS.split())


@pytest.fixture(autouse=True)
def no_other_prototypes(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CONFIG_DIRS", str(tmp_path / "xdg"))
    monkeypatch.setattr(library, "SYSTEM_DIRECTORY", str(tmp_path / "share"))
    monkeypatch.setattr(library, "SYSTEM_FILE", str(tmp_path / "etc.conf"))


@pytest.fixture
def write(tmp_path):
    def write(name, text):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return str(path)

    return write


@pytest.fixture
def parse(write):
    return lambda text, name="f": PrototypeLibrary([write("my.conf", text)]).function(name, [])


def constant(count, until_zero=False):
    return t.Length("constant", count, until_zero)


@pytest.mark.parametrize(
    ("lens", "expected"),
    [
        ("ushort", t.Integer(2, "unsigned")),
        ("double", t.Float(8)),
        ("void*", ADDRESS),
        ("void * *", t.Pointer(ADDRESS)),
        ("char*", t.Pointer(t.Integer(1, "char"))),
        ("octal", t.Integer(4, "octal")),
        ("oct(long)", t.Integer(8, "octal")),
        ("hex(int*)", t.Pointer(t.Integer(4, "hex"))),
        ("bool(char)", t.Integer(1, "bool")),
        ("hide(int)", t.Hidden(INT)),
        ("void", t.Hidden(INT)),
        ("bitvec(struct(int))", t.Integer(4, "bitvec")),
        ("string", STRING),
        ("string(char*)", STRING),
        ("string[zero]", STRING),
        ("string[8]", t.Pointer(t.Text(constant(8, True)))),
        ("string[arg2]", t.Pointer(t.Text(t.Length("argument", 1, True)))),
        ("string2", t.Pointer(t.Text(t.Length("argument", 1, True)))),
        ("string(array(char, arg2)*)", t.Pointer(t.Text(t.Length("argument", 1)))),
        ("string(array(uint, zero(0x10)))", t.Pointer(t.Text(constant(16, True), 4))),
        ("array(int, 010)", t.Pointer(t.Array(INT, constant(8)))),
        ("enum(A, B=-2, C)", t.Integer(4, "enum", (t.Name("A", 0), t.Name("B", -2), t.Name("C", -1)))),
        ("enum[long](A=5,)", t.Integer(8, "enum", (t.Name("A", 5),))),
        (
            "flags(A, B=0/6, C=8, D)",
            t.Integer(4, "flags", (("A", 1, 0), ("B", 0, 6), ("C", 8, 0), ("D", 16, 0))),
        ),
    ],
)
def test_lens(parse, lens, expected):
    parameter = parse(f"void f({lens}, int);").parameters[0]
    assert (type(parameter), parameter) == (type(expected), expected)


def test_results_outputs_and_formats(parse):
    prototype = parse("function errno(int) f(int, +string*, format);")
    assert prototype == (t.Failing(INT), (INT, t.Pointer(STRING), t.Format()), 1)
    assert [type(each) for each in (prototype.result, prototype.parameters[2])] == [t.Failing, t.Format]
    assert isinstance(parse("int f(string, ...);").parameters[1], t.More)
    assert parse("int f(void)").parameters == ()
    assert parse("int f(int, string[retval], +int*);").first_output == 1
    assert parse("int string(int);", "string") == (INT, (INT,), None)


def test_struct_is_laid_out_as_in_c(parse):
    [struct] = parse(
        "void f(struct(char, struct(short, double), string(array(char, 3)), int, char));"
    ).parameters
    assert ([field.offset for field in struct.fields], struct.size) == ([0, 8, 24, 28, 32], 40)


def test_struct_can_point_to_itself(parse):
    text = "typedef node = struct;\ntypedef node = struct(int, array(node*, elt1)*);\nvoid f(node*);"
    node = parse(text).parameters[0].target
    assert node.fields[1].type.target == t.Array(t.Pointer(node), t.Length("field", 0))


@pytest.mark.parametrize(
    "text",
    [
        b"\xef\xbb\xbfint f(string);\r\n",
        b"; caf\xe9\r# more\r\rint f(string);",
        b"\t int\tf ( string ) ; ; the name\n",
        b"int f(string); // unlike g();\n",
        "int\N{NO-BREAK SPACE}f(string);".encode(),
    ],
)
def test_untidy_file_reads_like_a_clean_one(parse, text):
    assert parse(text) == (INT, (STRING,), None)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("int f(size_t);", "unknown type 'size_t'.*typedef size_t ="),
        ("int f(int count);", "found 'count'.*without names"),
        ("int f(int,", "the end of the line"),
        ("int f(); int g();", "its own line"),
        ("int f(string[arg2]);", "arg2 names no parameter"),
        ("int f(string[arg2], double);", "arg2 gives a length"),
        ("int f(struct(array(int, elt0)));", "elt0 names no member"),
        ("int f(array(int, elt1));", "outside a struct"),
        ("void f(+string[retval]);", "result is not an integer"),
        ("int f(format, int);", "must be the last"),
        ("int f(errno(int));", "applies to a result"),
        ("int f(string(double));", "needs characters"),
        ("int f(array(void, 2));", "cannot stand inside"),
        ("int f(array(int, -1));", "cannot be a length"),
        ("int f(node);", "no members yet"),
        ("typedef unsigned count;", "typedef NAME = TYPE"),
        ('import "absent";', "cannot find absent.conf"),
        pytest.param("int f(" + "hide(" * 2000, "nested too deeply", id="deep"),
    ],
)
def test_bad_line_is_named_with_a_remedy(parse, line, message):
    with pytest.raises(InputError, match=rf"my\.conf:3: .*{message}"):
        parse(f"typedef node = struct;\n\n{line}\n")


def test_unreadable_file_is_refused(parse):
    with pytest.raises(InputError, match="No such file"):
        PrototypeLibrary(["absent.conf"])
    with pytest.raises(InputError, match="saved as UTF-8"):
        parse("int f();".encode("utf-16"))


def test_bad_line_in_a_file_that_was_not_named_costs_only_that_line(write):
    write("config/ltrace/libz.so.conf", "int f(what);\nint g();")
    with pytest.warns(UnderglassWarning, match=r"libz\.so\.conf:1: unknown type"):
        assert PrototypeLibrary().function("g", ["libz.so.1"]) == (INT, (), None)


def test_lookup_order(write, tmp_path):
    places = [
        "given/libz.so.1.2.conf",
        "given/libz.so.conf",
        "config/ltrace/libz.so.conf",
        ".ltrace/libz.so.conf",
        "xdg/ltrace/libz.so.conf",
        "first.conf",
        "second.conf",
        ".ltrace.conf",
        "share/libz.so.1.conf",
        "etc.conf",
    ]
    for rank, place in enumerate(places):
        write(place, "".join(f"void f{n}(string[{rank}]);\n" for n in range(rank + 1)))
    prototypes = PrototypeLibrary([f"{tmp_path}/first.conf:{tmp_path}/given", f"{tmp_path}/second.conf"])

    def rank_of(name, soname):
        return prototypes.function(name, [soname]).parameters[0].target.length.operand

    assert [rank_of(f"f{rank}", "libz.so.1.2") for rank in range(len(places))] == list(range(len(places)))
    assert rank_of("f0", "libother.so") == places.index("first.conf")
    assert prototypes.function("absent", ["libz.so.1.2"]) is None


def test_bundled_prototypes_stand_between_the_users_and_the_systems(write):
    write("etc.conf", "void strlen();")
    prototypes = PrototypeLibrary([write("my.conf", "void puts();")])
    assert prototypes.function("puts", ["libc.so.6"]).parameters == ()
    assert prototypes.function("strlen", []).parameters == (STRING,)


def test_imports_bring_types_and_functions_and_may_form_a_cycle(write, parse):
    write("other.conf", 'import "my";\nimport "libc.so";\ntypedef id = int;\nid g();')
    assert parse('import "other";\nid f(strings);').result == INT
    assert parse('import "other";', "g").result == INT


def test_system_calls_come_only_from_the_users_files(write, tmp_path):
    write("given/syscalls.conf", "int close(int);")
    write("share/syscalls.conf", "int read();")
    prototypes = PrototypeLibrary([str(tmp_path / "given"), write("old.conf", "int SYS_dup(int);")])
    assert prototypes.system_call("close") == prototypes.system_call("dup") == (INT, (INT,), None)
    assert prototypes.system_call("read") is None


def test_mutated_lines_are_prototypes_or_input_errors(parse):
    text = BUNDLED[0].read_text()
    typedefs = "".join(re.findall(r"^typedef bytes.*\n", text, re.MULTILINE))
    lines = [re.findall(r"\w+|\S", line) for line in text.splitlines() if re.match(r"\w.*\(.*[(\[]", line)]
    tokens = sorted({token for line in lines for token in line} | {"format", "import", "bitvec", "enum"})
    generator, accepted = random.Random(1), 0
    for _ in range(1500):
        line = list(generator.choice(lines))
        at = generator.randrange(len(line))
        line[at : at + generator.randrange(2)] = generator.choices(tokens, k=generator.randrange(2))
        with contextlib.suppress(InputError):
            parse(typedefs + " ".join(line))
            accepted += 1
    assert 0 < accepted < 1500


def bundled_names():
    lines = (line for path in BUNDLED for line in path.read_text().splitlines() if line[:1].isalpha())
    return [re.search(r"(?<!,) (\w+)\(", line)[1] for line in lines if not line.startswith("typedef")]


def test_every_bundled_line_parses_the_same_lazily_and_at_once(write):
    copies = [write(f"copy-{path.name}", path.read_text()) for path in BUNDLED]
    lazy, eager, names = PrototypeLibrary(), PrototypeLibrary(copies), bundled_names()
    assert len(names) == len(set(names))
    for name in names:
        assert signature(lazy.function(name, [])) == signature(eager.function(name, []))


def test_every_bundled_prototype_can_be_captured():
    prototypes = PrototypeLibrary()
    assert all(compile_prototype(prototypes.function(name, []), Limits()) for name in bundled_names())


def passed_as(type):
    match type:
        case t.Failing(inner) | t.Hidden(inner):
            return passed_as(inner)
        case t.Void():
            return "void"
        case t.Float(size):
            return f"float{size}"
        case t.Integer() | t.Struct():
            return f"word{max(type.size, 4)}"
    return "word8"


def signature(prototype):
    return [passed_as(each) for each in (prototype.result, *prototype.parameters)]


def declared_as(die):
    if "DW_AT_type" not in die.attributes:
        return "void"
    type = die.get_DIE_from_attribute("DW_AT_type")
    if "DW_AT_byte_size" not in type.attributes:
        return declared_as(type)
    size, encoding = type.attributes["DW_AT_byte_size"].value, type.attributes.get("DW_AT_encoding")
    return f"float{size}" if encoding and encoding.value == 4 else f"word{max(size, 4)}"  # DW_ATE_float


def test_bundled_prototypes_agree_with_the_headers(compile_c):
    flags = "-O2 -D_FORTIFY_SOURCE=2"
    preprocessed = compile_c(INCLUDES, f"{flags} -E -P", "headers").read_text()
    names = set(bundled_names()) & set(re.findall(r"extern [^;(]*?\b(\w+) \(", preprocessed))
    pointers = "".join(f"typeof({name}) *the_{name};\n" for name in sorted(names))
    program = compile_c(INCLUDES + pointers + "int main() {}", f"{flags} -g")
    prototypes, wrong = PrototypeLibrary(), {}
    with program.open("rb") as stream:
        [unit] = ELFFile(stream).get_dwarf_info().iter_CUs()
        for variable in unit.get_top_DIE().iter_children():
            if variable.tag != "DW_TAG_variable":
                continue
            name = variable.attributes["DW_AT_name"].value.decode().removeprefix("the_")
            function = variable
            while function.tag != "DW_TAG_subroutine_type":
                function = function.get_DIE_from_attribute("DW_AT_type")
            declared = [declared_as(each) for each in (function, *function.iter_children())]
            ours = signature(prototypes.function(name, []))
            if len(declared) > 1 and declared[-1] == "void":  # the ... of a variadic function
                declared.pop()
                ours = ours[: len(declared)]
            if ours != declared:
                wrong[name] = ours, declared
    assert len(names) > 800
    assert wrong == {}


def test_constants_and_structs_agree_with_the_headers(compile_c):
    checks = [
        f"(unsigned){name.text} == (unsigned){name.value}"
        for set_name in (*FLAGS, *ENUMS)
        for name in named_type(set_name).names
    ]
    for name, (size, members) in STRUCTS.items():
        checks.append(f"sizeof(struct {name}) == {size}")
        checks += [f"offsetof(struct {name}, {member}) == {offset}" for member, _, offset in members]
    assertions = "".join(f'_Static_assert({check}, "{check}");\n' for check in checks)
    assert compile_c(INCLUDES + assertions, "-c").exists()
