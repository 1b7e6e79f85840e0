"""One flat layout of bytes for all registers that hold a program's data. Shadow registers follow it."""

from underglass.x86.dataflow.terms import REGISTERS, Place

GENERAL_OFFSET = 0  # 16 of 8 bytes, in the order of their encodings
FLAGS_OFFSET = 128  # a byte each, in an order that puts the flags of any condition side by side
X87_CODES_OFFSET = 136  # one byte for the condition codes C0 to C3
X87_OFFSET = 192  # st0 to st7 from the top of the stack, 10 bytes in every 16. mm0 to mm7 lie over them
OPMASK_OFFSET = 320  # 8 of 8 bytes
VECTOR_OFFSET = 384  # 32 of 64 bytes
TEMPORARY_OFFSET = 2432  # for results on their way: nothing lives here from one instruction to the next
SPARE_OFFSET = TEMPORARY_OFFSET + 256  # no flow of `flows` reaches this far
REGISTER_FILE_SIZE = SPARE_OFFSET + 256

FLAGS = Place(REGISTERS, FLAGS_OFFSET, 6)
AF, PF, OF, SF, ZF, CF = (FLAGS.part(n, 1) for n in range(6))
X87_CODES = Place(REGISTERS, X87_CODES_OFFSET, 1)
X87_STACK = Place(REGISTERS, X87_OFFSET, 128)


def general(number: int, size: int = 8) -> Place:
    return Place(REGISTERS, GENERAL_OFFSET + 8 * number, size)


def x87(number: int, size: int = 10) -> Place:
    return Place(REGISTERS, X87_OFFSET + 16 * number, size)


def opmask(number: int, size: int = 8) -> Place:
    return Place(REGISTERS, OPMASK_OFFSET + 8 * number, size)


def vector(number: int, size: int = 64) -> Place:
    return Place(REGISTERS, VECTOR_OFFSET + 64 * number, size)
