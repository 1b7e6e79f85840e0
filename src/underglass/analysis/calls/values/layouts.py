"""A program, which program.py writes and the C reads, and the parts of a record (see record.h).

A program's parts name each other by their offsets from its start, and only ever those before them.
"""

from underglass.layout import SharedStruct, i32, u8, u16, u32, u64

MAX_RECORD = 1 << 20
MAX_VARIADICS = 64

# Program.flags. The first three say what `struct ug_values` must be given.
FLOATS_AT_ENTRY = 1
FLOATS_AT_RETURN = 2
ARGUMENTS_AT_RETURN = 4
SYSTEM_CALL = 8
NULL_FAILS = 16
NESTED_POINTERS = 32  # a block may hold pointers to follow

# Node.kind. The integers come first: the plain numbers up to GUESS, and the two with names last.
SIGNED, UNSIGNED, HEX, ADDRESS, GUESS, OCTAL, CHAR, BOOL, BITVEC, ENUM, FLAGS = range(11)
FLOAT, POINTER, OPAQUE_POINTER, STRING, ARRAY, STRUCT, VOID, UNKNOWN, MORE, ROOT = range(11, 21)

# Node.flags
UNTIL_ZERO = 1
LENGTH_IN_FIELD = 2
SIGNED_NUMBER = 4  # of an integer, or of the one that gives a length
NAMED_FIELDS = 8
HAS_STATUS = 16  # a root ends with a status word

# Move.source
FROM_INTEGER, FROM_RESULT, FROM_FXSAVE, FROM_STACK, FROM_STACK_ADDRESS, FROM_NOWHERE = range(6)


class Program(SharedStruct):
    flags: u32
    entry_size: u32  # the most that a record takes
    return_size: u32
    entry_root: u32  # a Node
    return_root: u32
    result_words: u32  # the moves at the return that need nothing from the entry
    arguments: u32  # an Argument for each that is shown, then one for the result
    argument_count: u32
    early_count: u32  # shown at the entry
    format: u32  # a Format, or 0
    failure_mask: u64  # the bits of a result that can fail, or 0
    last_needs: u64  # the last argument is shown only if the one before has one of these bits; or 0


class Node(SharedStruct):
    """A type. To the capture, each is a sequence: all but strings and arrays have one element."""

    kind: u8
    flags: u8
    length_size: u16  # of the integer that gives the length, or 0 if that is constant
    size: u32  # of an element; of a struct, as much of it as is shown
    length: u32  # the constant, or the integer's offset in the root or in the enclosing struct
    limit: u32  # the most elements to show
    first: u32  # the Node of a target or an element, or the first Name, Member or Move
    count: u32
    sites: u32
    site_count: u32


class PointerSite(SharedStruct):
    """A pointer to follow. Offsets are from the start of an element."""

    at: u32
    enclosing: u32  # the innermost struct around the pointer
    target: u32  # a Node


class Move(SharedStruct):
    """Fills the next word of a root."""

    source: u32
    operand: u32


class Name(SharedStruct):
    value: u64
    mask: u64
    text: u32  # from the first Name
    text_size: u32


class Member(SharedStruct):
    node: u32
    at: u32
    name: u32  # from the first Member
    name_size: u16
    bit_offset: u8
    bit_size: u8


class Argument(SharedStruct):
    node: u32
    at: u32  # in the entry's root; the result's is in the return's
    return_offset: u32  # of an output
    is_output: u8  # a pointer that is followed at the return
    is_format: u8
    may_be_missing: u8  # depends on what a status word can report as missing
    plain_bits: u8  # of a plain number that is always there, else 0


class Format(SharedStruct):
    """Where the arguments after a printf format begin."""

    at: u32  # of the format, in the entry's root
    limit: u32  # of strings
    integer: u32
    vector: u32  # in the FXSAVE image
    vector_end: u32
    stack: u32


class Block(SharedStruct):
    """In a record, before the bytes that were copied."""

    address: u64
    size: u32
    node: u32


class Variadic(SharedStruct):
    """In a record, an argument that a format named."""

    value: u64
    exponent: u16  # the rest of a long double
    kind: u8
    size: u8  # of a string, that of its characters
    precision: i32
