"""Findings for the tests of reports."""

from underglass.reports.findings import Finding, Leak, Note, StackFrame

MAIN = StackFrame(0x401200, "/bin/demo", "main", "main", "/src/demo", "demo.c", 20)
PUT = StackFrame(0x40118F, "/bin/demo", "put(char*)", "_Z3putPc", "/src/demo", "demo.c", 4)
MALLOC = StackFrame(0x7F00AB, "/lib/libc.so.6", "malloc", "malloc")
ODD_NAME = "a<b>&]]>\x00\x1b[0m\n\udcff\uffff é "
ODD = StackFrame(1, ODD_NAME, ODD_NAME, ODD_NAME, ODD_NAME, ODD_NAME, 1)

WRITE = Finding(
    "InvalidWrite",
    "Invalid write of size 1",
    1,
    (PUT, MAIN),
    (Note("Address 0x58 is 0 bytes after a block of size 24 alloc'd", (MALLOC, StackFrame(0x10))),),
    "Addr1",
)
PARAMETER = Finding(
    "SyscallParam",
    "Syscall param write(buf) points to uninitialised byte(s)",
    1,
    (MAIN,),
    (),
    "Param",
    "write(buf)",
)
LEAK = Finding.of_leak(Leak("definite", 1600, 1, 7), (MALLOC, MAIN), 2, 2)
