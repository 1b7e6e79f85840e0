"""What real calls look like, as text and as JSON."""

import os
import random
import re
import struct
import subprocess

import pytest

from underglass.analysis.calls.types import (
    UNTIL_ZERO,
    Array,
    Failing,
    Field,
    Float,
    Format,
    Hidden,
    Integer,
    Length,
    More,
    Name,
    Pointer,
    Prototype,
    Struct,
    Text,
    Unknown,
    Void,
)
from underglass.analysis.calls.vocabulary import named_type

INT, LONG, SIZE = Integer(4, "signed"), Integer(8, "signed"), Integer(8, "unsigned")
ADDRESS, DOUBLE = Integer(8, "address"), Float(8)
STRING = Pointer(Text(UNTIL_ZERO))
WIDE_STRING = Pointer(Text(UNTIL_ZERO, 4))
SNPRINTF = Prototype(INT, (Hidden(ADDRESS), Hidden(SIZE), Format()))
READ = Prototype(Failing(LONG), (Hidden(INT), Pointer(Text(Length("result"))), SIZE), first_output=1)
PAGE_END = """char *page = mmap(0, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    char *end = page + 4096; mprotect(end, 4096, PROT_NONE); memset(page, 'x', 4096);"""
NODE = Struct(size=16)
NODE.fields = (Field("", INT, 0), Field("", Pointer(NODE), 8))


def takes(*parameters):
    return Prototype(Void(), parameters)


def arguments(calls):
    """The text between the parentheses, with each address of the stack, the heap or the image as @."""
    return [re.sub("0x[0-9a-f]{12}\\b", "@", call.text[1 : call.text.rindex(") = ")]) for call in calls]


def test_a_string_and_its_length(spy):
    [call] = spy([Prototype(SIZE, (STRING,))], 'SPY(0, strlen)("glass");')
    assert call == ('("glass") = 5', ["glass"], 5, None)


def test_without_a_prototype_only_small_numbers_are_decimal(spy):
    [call] = spy([None], "SPY(0, labs_)(-10000L, 10000L, 10001L, -10001L);", "long labs_() { return 7; }")
    assert call.text == "(-10000, 10000, 0x2711, 0xffffffffffffd8ef) = 7"
    assert call.arguments == [-10000, 10000, 10001, -10001]


def test_integer_styles(spy):
    colours = (Name("RED", 0), Name("BLUE", 7), Name("NONE", -1), Name("ALSO_BLUE", 7))
    access = (Name("READ", 0, 3), Name("WRITE", 1, 3), Name("SYNC", 0x30), Name("DSYNC", 0x10))
    protection = (Name("NONE", 0), Name("R", 1), Name("W", 2))
    rows = [
        (Integer(1, "signed"), "0x1ff", "-1", -1),
        (LONG, "1ul << 63", "-9223372036854775808", -(2**63)),
        (SIZE, "-1", "18446744073709551615", 2**64 - 1),
        (Integer(4, "hex"), "-1", "0xffffffff", 2**32 - 1),
        (Integer(4, "hex"), "0", "0", 0),
        (Integer(4, "octal"), "0644", "0644", 0o644),
        (Integer(1, "char"), "'c'", "'c'", "c"),
        (Integer(1, "char"), "0", r"'\0'", "\0"),
        (Integer(1, "char"), "200", r"'\310'", "\udcc8"),
        (Integer(4, "char"), "-1", "-1", -1),
        (Integer(1, "bool"), "0x100", "false", False),
        (Integer(4, "bitvec"), "0x1d", "<0,2-4>", [0, 2, 3, 4]),
        (Integer(1, "bitvec"), "-2", "~<0>", [1, 2, 3, 4, 5, 6, 7]),
        (Integer(8, "bitvec"), "3ul << 62", "<62-63>", [62, 63]),
        (ADDRESS, "0", "0", 0),
        (Integer(4, "enum", colours), "7", "BLUE", "BLUE"),
        (Integer(4, "enum", colours), "0xffffffff", "NONE", "NONE"),
        (Integer(4, "enum", colours), "-3", "-3", -3),
        (Integer(4, "enum", (Name('a"\x1b', 0),)), "0", "a??", "a??"),
        (Integer(4, "flags", access), "0x130", "READ|SYNC|0x100", "READ|SYNC|0x100"),
        (Integer(4, "flags", access), "0x11", "WRITE|DSYNC", "WRITE|DSYNC"),
        (Integer(4, "flags", protection), "0", "NONE", "NONE"),
        (Integer(4, "flags", protection[1:]), "0", "0", "0"),
    ]
    body = "".join(f"SPY({index}, nothing)((long)({row[1]}));" for index, row in enumerate(rows))
    calls = spy([takes(row[0]) for row in rows], body)
    assert [(call.text, *call.arguments) for call in calls] == [(f"({r[2]}) = <void>", r[3]) for r in rows]


def test_numbers_of_every_length(spy):
    numbers = [base**power + step for base in (10, 16) for power in range(20) for step in (-1, 0)]
    numbers = [number for number in numbers if 0 < number < 2**64]
    body = "".join(f"SPY(0, nothing)({number}ul, {number}ul);" for number in numbers)
    calls = spy([takes(SIZE, ADDRESS)], body)
    assert [call.text for call in calls] == [f"({n}, {n:#x}) = <void>" for n in numbers]


def test_doubles_are_rounded_as_printf_does_and_json_keeps_them_exact(spy):
    draw = random.Random(1)
    numbers = [0.0, -0.0, 1.5, 0.9999995, 1 / 128, 3 / 128, 5e-324, 1e15, 1e22, 1.7e308, 2.0**63, 2.0**64]
    numbers += [draw.uniform(-1, 1) * 10 ** draw.randint(-9, 21) for _ in range(150)]
    numbers += [struct.unpack("d", draw.randbytes(7) + b"\x41")[0] for _ in range(20)]
    calls = spy([takes(DOUBLE)], "".join(f"SPY(0, nothing)({number.hex()});" for number in numbers))
    assert arguments(calls) == [f"{number:f}" for number in numbers]
    assert [call.arguments[0].hex() for call in calls] == [number.hex() for number in numbers]


def test_infinity_and_nan_are_strings_in_json(spy):
    [call] = spy([takes(DOUBLE, DOUBLE)], "SPY(0, nothing)((double)-INFINITY, (double)NAN);")
    assert (call.text, call.arguments) == ("(-inf, nan) = <void>", ["-inf", "nan"])


def test_strings_are_escaped_and_cut(spy):
    literals = [r'"\t\033\377\"\\"', '""', '"12345"', '"123456"', "0L", "16L"]
    calls = spy([takes(STRING)], "".join(f"SPY(0, nothing)({each});" for each in literals), limits=[5])
    assert arguments(calls) == [r'"\t\033\377\"\\"', '""', '"12345"', '"12345"...', "nil", "0x10"]
    expected = ['\t\033\udcff"\\', "", "12345", {"@cut": "12345"}, None, {"@address": 16}]
    assert [call.arguments[0] for call in calls] == expected


def test_any_bytes_survive_both_styles(spy):
    draw = random.Random(2)
    pieces = [bytes([byte]) for byte in range(256)] + [
        b"plain text",
        b"\x007",
        b"\xed\xa0\x80",
        b"\xc0\x80",
    ] * 20
    pieces += [char.encode() for char in "\x85é€\U0001f600\U0010ffff"] * 10
    samples = [b"".join(draw.choices(pieces, k=draw.randrange(12))) for _ in range(200)]
    body = "".join(
        f'SPY(0, nothing)("{"".join(f"{chr(92)}{byte:o}" for byte in each)}", {len(each)});'
        for each in samples
    )
    calls = spy([takes(Pointer(Text(Length("argument", 1))), Hidden(INT))], body, limits=[200])
    assert [call.arguments[0].encode(errors="surrogateescape") for call in calls] == samples
    assert all(call.text.isascii() and call.text.isprintable() for call in calls)
    assert [call.text[2:-11].encode().decode("unicode_escape").encode("latin-1") for call in calls] == samples


def test_wide_strings(spy):
    calls = spy([takes(WIDE_STRING)], r'SPY(0, nothing)(L"a\n\xe9\x1f600"); SPY(0, nothing)(L"a\x7fffffff");')
    assert arguments(calls) == [r'"a\n\u00e9\U0001f600"', r'"a\U7fffffff"']
    assert [call.arguments[0] for call in calls] == ["a\né\U0001f600", [97, 0x7FFFFFFF]]


def test_memory_that_ends_early(spy):
    pair = Pointer(Struct((Field("", INT, 0), Field("", INT, 4)), 8))
    body = """SPY(0, nothing)(end - 3); SPY(1, nothing)(end - 4); SPY(2, nothing)(end - 4);
        end[-1] = 0; SPY(0, nothing)(end - 3);"""
    calls = spy([takes(STRING), takes(pair), takes(Pointer(LONG))], PAGE_END + body)
    assert arguments(calls) == ['"xxx"...', "{ 2021161080, ? }", "@", '"xx"']


def test_arrays(spy):
    counted = takes(Pointer(Array(INT, Length("argument", 1))), INT)
    vector = takes(Pointer(Array(STRING, UNTIL_ZERO)))
    body = """int a[] = {1, 2, 3}; char *v[] = {"a", "b", "c", 0};
        for (int n = -1; n < 4; n++) SPY(0, nothing)(a, n);
        for (int n = 0; n < 4; n++) SPY(1, nothing)(v + n);"""
    calls = spy([counted, vector], body, limits=[32, 2])
    assert arguments(calls[:5]) == ["@, -1", "[ ], 0", "[ 1 ], 1", "[ 1, 2 ], 2", "[ 1, 2... ], 3"]
    assert arguments(calls[5:]) == ['[ "a", "b"... ]', '[ "b", "c" ]', '[ "c" ]', "[ ]"]
    assert [call.arguments[0] for call in calls[5:7]] == [{"@cut": ["a", "b"]}, ["b", "c"]]


def test_a_struct_with_a_counted_buffer_bit_fields_and_a_union(spy):
    buffer = Struct((Field("base", Pointer(Text(Length("field", 1))), 0), Field("size", SIZE, 8)), 16)
    either = Struct((Field("number", LONG, 0), Field("text", STRING, 0)), 8)
    fields = (
        Field("parts", Array(buffer, Length("constant", 2)), 0),
        Field("low", Integer(4, "unsigned"), 32, 0, 3),
        Field("high", INT, 32, 3, 12),
        Field("name", Text(Length("constant", 4, until_zero=True)), 34),
        Field("", either, 40),
    )
    body = """struct { struct { char *base; size_t size; } parts[2]; unsigned low: 3; int high: 12;
        char name[4]; long number; } s = {{{"abc", 2}, {"d\\0e", 3}}, 7, -5, "full", 32};
        SPY(0, nothing)(&s);"""
    [call] = spy([takes(Pointer(Struct(fields, 48)))], body)
    assert arguments([call]) == [
        r'{ parts = [ { base = "ab", size = 2 }, { base = "d\0e", size = 3 } ], low = 7, high = -5, '
        'name = "full", { number = 32, text = 0x20 } }'
    ]
    assert call.arguments[0]["parts"][0] == {"base": "ab", "size": 2}
    assert call.arguments[0]["4"] == {"number": 32, "text": {"@address": 32}}


def test_a_cyclic_list_ends_at_the_array_limit(spy):
    body = "struct n { int v; struct n *next; } a = {1}, b = {2, &a}; SPY(0, nothing)(&b); a.next = &b;"
    calls = spy([takes(Pointer(NODE))], body + "SPY(0, nothing)(&b);", limits=[32, 3])
    assert arguments(calls) == ["{ 2, { 1, nil } }", "{ 2, { 1, { 2, @ } } }"]


def test_what_is_not_known_says_so(spy):
    absent = Pointer(Text(Length("argument", 9)))
    [call] = spy([Prototype(Unknown(), (absent, Unknown(), More()))], 'SPY(0, nothing)("a");')
    assert re.fullmatch(r"\(0x\w+, \?, \.\.\.\) = \?", call.text)


def test_a_record_is_cut_at_one_mebibyte(spy):
    body = "char *s = calloc(1, 3 << 20); memset(s, 'x', 2 << 20); SPY(0, nothing)(s, s, 7);"
    [call] = spy([takes(STRING, STRING, INT)], body, limits=[2**40, 2**40])
    assert re.fullmatch(r'\("x{1048000,1048576}"\.\.\., \.\.\., 7\) = <void>', call.text)


FORMATS = {
    r'"%s has %zu letters\n", "glass", 5ul': '"glass", 5',
    '"100%%, %m"': "",
    '"%x %#o %c %p %p %hhd %hu %lld", 255, 8, 99, 0L, 16L, 511, -1, -1LL': (
        "0xff, 010, 'c', 0, 0x10, -1, 65535, -1"
    ),
    '"%*d %-*.*f %.3s %.*s %.*s", 3, 4, 5, 1, 1.5, "abcdef", 2, "abcdef", -1, "all"': (
        '3, 4, 5, 1, 1.500000, "abc", 2, "ab", -1, "all"'
    ),
    '"%3$.*1$s %2$g %2$g", 2, 0.5, "abc"': '2, 0.500000, "ab"',
    '"%ls %lc %S %.s %s", L"wide", L\'x\', L"w", "none", 0L': '"wide", \'x\', "w", "", nil',
    '"%d%d%d%d%Lf%d%Lf", 1, 2, 3, 4, 0.5L, 5, -2.25L': "1, 2, 3, 4, 0.500000, 5, -2.250000",
    '"%f%f%f%f%f%f%f%f%f%d", 1., 2., 3., 4., 5., 6., 7., 8., 9., 10': (
        ", ".join(f"{n:f}" for n in range(1, 10)) + ", 10"
    ),
    '"%n", &written': "@",
    '"%d %Q %d", 1, 2, 3': "1, ...",
    '"%d %", 1': "1, ...",
    '"' + "%d" * 65 + '"' + ", 1" * 65: "1, " * 64 + "...",
}


def test_printf_arguments_follow_the_format(spy):
    body = "int written;" + "".join(f"SPY(0, snprintf)(0, 0, {each});" for each in FORMATS)
    calls = spy([SNPRINTF], body)
    assert calls[0] == (
        r'("%s has %zu letters\n", "glass", 5) = 20',
        ["%s has %zu letters\n", "glass", 5],
        20,
        None,
    )
    assert [re.sub(r'^"[^"]*"(\.\.\.)?(, )?', "", each) for each in arguments(calls)] == list(
        FORMATS.values()
    )


def test_formats_that_are_long_bad_or_point_to_unterminated_text(spy):
    body = """memcpy(page + 3000, "%d", 3); SPY(0, nothing)(page, 7);
        SPY(0, nothing)(0L); SPY(0, nothing)(8L);
        SPY(0, nothing)("%.2s", end - 2); SPY(0, nothing)("%2$d", 1, 2); SPY(0, nothing)(end - 2);"""
    calls = spy([takes(Format())], PAGE_END + body, limits=[4])
    assert arguments(calls) == [
        '"xxxx"..., 7',
        "nil",
        "0x8, ...",
        '"%.2s", "xx"',
        '"%2$d", ...',
        '"xx"..., ...',
    ]


def test_an_output_is_shown_as_it_is_at_the_return(spy):
    prototype = Prototype(INT, (STRING, SIZE, Format()), first_output=0)
    [call] = spy([prototype], 'char b[9] = "old"; SPY(0, snprintf)(b, 9, "%s %.1f", "a", 0.5);')
    assert call.text == '("a 0.5", 9, "%s %.1f", "a", 0.500000) = 5'


def test_an_output_is_an_address_unless_the_call_filled_it(spy):
    body = """int p[2]; char b[8]; pipe(p); write(p[1], "abcdefgh", 8); SPY(0, read)(p[0], b, 2);
        SPY(0, read)(-1, b, 2);
        lose_entry = 1; SPY(0, read)(p[0], b, 2); lose_entry = 0;
        never_return = 1; SPY(0, read)(p[0], b, 2);"""
    calls = spy([READ], body)
    assert arguments(calls) == ['"ab", 2', "@, 2", "@, 2", "@, 2"]
    assert calls[1].text.endswith(" = -1 EBADF (Bad file descriptor)")
    assert [(call.result, call.errno) for call in calls[:2]] == [(2, None), (-1, "EBADF")]


def test_an_output_whose_stack_slot_the_callee_overwrote_is_an_address(spy):
    above = """void swap(void); __asm__("swap: mov %rdi, 8(%rsp); ret");"""
    prototype = Prototype(Void(), (*[Hidden(LONG)] * 6, STRING), first_output=6)
    body = """void (*swap_)() = swap; SPY(0, nothing)("wrong", 0, 0, 0, 0, 0, "right");
        SPY(0, *swap_)("wrong", 0, 0, 0, 0, 0, "right");"""
    assert arguments(spy([prototype], body, above)) == ['"right"', "@"]


def test_failing_results(spy):
    prototypes = [Prototype(Failing(type), ()) for type in (INT, STRING, ADDRESS)]
    above = "long fail(long result, int error) { errno = error; return result; }"
    rows = [
        (0, 2**32 - 1, "ENOENT"),
        (0, -1, 0),
        (0, 0, "ENOENT"),
        (0, -1, 999),
        (1, 0, "ENOMEM"),
        (2, -1, "EPERM"),
    ]
    calls = spy(
        prototypes, "".join(f"SPY({n}, fail)({result}, {error});" for n, result, error in rows), above
    )
    assert [call.text.removeprefix("() = ") for call in calls] == [
        "-1 ENOENT (No such file or directory)",
        "-1",
        "0",
        "-1 errno 999",
        f"nil ENOMEM ({os.strerror(12)})",
        "-1 EPERM (Operation not permitted)",
    ]


def test_a_system_call_fails_by_its_result_and_has_only_integer_registers(spy):
    above = "long kernel(long result) { return result; }"
    prototype = Prototype(Failing(LONG), (INT,) * 7)
    calls = spy([prototype], "SPY(0, kernel)(-2); SPY(0, kernel)(-4096);", above, system_call=True)
    assert [call.text.split(", ")[-1] for call in calls] == [
        "?) = -1 ENOENT (No such file or directory)",
        "?) = -4096",
    ]


def test_open_has_a_mode_only_when_it_may_create(spy):
    opening = Prototype(Hidden(INT), (STRING, named_type("open_flags"), named_type("file_mode")))
    body = """SPY(0, open)("/none/a", O_WRONLY, 0777); SPY(0, open)("/none/a", O_WRONLY | O_CREAT, 0644);
        SPY(0, open)("/none", O_RDWR | 020200000, 0600); SPY(0, open)("/none", O_DIRECTORY, 0777);"""
    assert [call.text.partition(")")[0].split(", ")[2:] for call in spy([opening], body)] == [
        [],
        ["0644"],
        ["0600"],
        [],
    ]


def test_overwritten_records_still_give_safe_text_and_valid_json(spy):
    strings = Pointer(Array(STRING, UNTIL_ZERO))
    mixed = Prototype(STRING, (Pointer(NODE), strings, WIDE_STRING, Float(16), Format()))
    body = """struct n { int v; struct n *next; } a = {1, &a}; char *v[] = {"a", "b", 0}, b[8];
        SPY(0, same)(&a, v, L"wide", 1.5L, "%s %d %f %Lf %.*ls", "text", 1, 2.5, 3.5L, 2, L"abc");
        SPY(1, read)(open("/dev/zero", O_RDONLY), b, 8); SPY(1, read)(-1, b, 8);"""
    calls = spy([mixed, READ], body, 'char *same() { return "result"; }', mutations=3000)
    assert len({call.text for call in calls}) > 1000
    assert all(call.text.isascii() and call.text.isprintable() for call in calls)


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_the_capture_needs_no_library_no_data_and_little_stack(compile_c, value_includes, need, compiler):
    source = """#include <stddef.h>
        #include <stdint.h>
        size_t reader(void *, uint64_t, size_t);
        static inline size_t ug_read_some(void *to, uint64_t from, size_t size)
        { return reader(to, from, size); }
        #include "capture.h"
        size_t both(const struct ug_program *p, const struct ug_values *v, uint8_t *out)
        { return ug_capture_entry(p, v, out) + ug_capture_return(p, v, out); }"""
    flags = "-c -O2 -ffreestanding -fno-stack-protector -mgeneral-regs-only -fstack-usage"
    built = compile_c(source, " ".join([flags, *value_includes]), "capture.o", compiler)
    symbols = subprocess.check_output([need("nm"), built], text=True)
    assert re.findall(r" [^tTr ] (\w+)", symbols) == ["reader"]
    frames = [int(line.split("\t")[1]) for line in built.with_suffix(".su").read_text().splitlines()]
    assert max(frames) <= 200
