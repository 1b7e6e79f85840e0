"""What happens in a program, apart from its instructions."""

from typing import NamedTuple

from underglass.engine import layouts

KINDS = {name[6:].lower(): kind for name, kind in vars(layouts).items() if name.startswith("EVENT_")}


class Event(NamedTuple):
    """Told on the thread that it concerns. In C it is a `struct ug_event`, whose kind is UG_EVENT_...

    | kind | address, size | detail |
    |---|---|---|
    | thread_start | the stack pointer | |
    | thread_create | the new thread's block, before it runs | clone's flags |
    | thread_exit | the block of the thread that ends | |
    | forking, forked | | after it: 0 in the child, else what fork gave |
    | exit | | the status. A helper may `ug_jump`, to run the program's code first |
    | signal | the frame, which is written; the registers are not changed yet | its number |
    | fault | the address that is not mapped, or 0 if the kernel gives none | the error code |
    | signal_return | the frame; the registers are back | |
    | map, protect | the memory; `name` may be "brk" or "shared" | PROT_ bits |
    | unmap | the memory, which is still there | |
    | remap | where the contents are now | where they were |
    | call | its six arguments | the system call's number |
    | call_argument | the register's number, and how many of its bytes count | its index |
    | call_reads, call_may_write | memory that the kernel will read, or may write | |
    | call_wrote | memory that it has written; the range may be too wide | |
    | call_return | the result | the system call's number |
    | request | the five arguments of a client request | its number |

    `name` is like "write(buf)" for the parts of a system call.
    """

    kind: str
    address: int
    size: int
    detail: int
    name: str
