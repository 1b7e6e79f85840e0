"""Small, well-known pieces of code that are recognised by what they do."""

from collections.abc import Callable

from iced_x86 import Code, Decoder, Mnemonic, Register

from underglass.elf.structures import Segment
from underglass.ir.operations import wrap

_RETURN_FROM_SIGNAL = (bytes.fromhex("48c7c00f000000 0f05"), bytes.fromhex("b80f000000 0f05"))
_SETTERS = (Mnemonic.MOV, Mnemonic.ADD)
_WITH_CONSTANT = (Code.ADD_RM64_IMM8, Code.ADD_RM64_IMM32, Code.ADD_RAX_IMM32, Code.MOV_RM64_IMM32)


def returns_from_signal(code: bytes) -> bool:
    """Unwinders know a signal frame by these very bytes, where no FDE describes it."""
    return code.startswith(_RETURN_FROM_SIGNAL)


def slot_jumped_through(code: bytes, address: int) -> int | None:
    """For a PLT entry, or any code that does nothing else."""
    first = next((each for each in Decoder(64, code, ip=address) if each.mnemonic != Mnemonic.ENDBR64), None)
    is_entry = first and first.is_jmp_near_indirect and first.is_ip_rel_memory_operand
    return first.ip_rel_memory_address if first and is_entry else None


def program_storage_offset(storage: Segment) -> int:
    """The program's own thread-local block lies just below the thread pointer (ELF TLS, variant II)."""
    return -storage.memory_size - (-storage.link_address - storage.memory_size) % max(storage.alignment, 1)


def thread_local_offset(code: bytes, address: int, read_word: Callable[[int], int]) -> int | None:
    """For a function that only returns the thread pointer plus a constant, such as __errno_location."""
    offset, from_thread_pointer = 0, False
    for instruction in Decoder(64, code, ip=address):
        if instruction.mnemonic == Mnemonic.RET:
            return wrap(offset) if from_thread_pointer else None
        if instruction.mnemonic == Mnemonic.ENDBR64:
            continue
        if instruction.mnemonic not in _SETTERS or instruction.op0_register != Register.RAX:
            break
        if instruction.segment_prefix == Register.FS and not instruction.memory_displacement:
            from_thread_pointer = True
        elif instruction.is_ip_rel_memory_operand:
            offset += read_word(instruction.ip_rel_memory_address)
        elif instruction.code in _WITH_CONSTANT:
            offset += instruction.immediate(1)
        else:
            break
    return None
