import re
import subprocess

from underglass.analysis.calls import types as t
from underglass.analysis.calls.syscalls import describe
from underglass.analysis.calls.values.program import Limits, compile_prototype
from underglass.analysis.calls.vocabulary import ADDRESS, STRING
from underglass.linux.syscall_arguments import SIZES, Count, Irregular
from underglass.linux.syscalls import NUMBERS, SYSCALLS


def test_numbers_agree_with_the_headers(compile_c):
    macros = compile_c("#include <asm/unistd.h>", "-E -dM").read_text()
    declared = {name: int(number) for name, number in re.findall(r"#define __NR_(\w+) (\d+)", macros)}
    known = {name: number for name, number in declared.items() if number <= max(SYSCALLS)}
    assert len(known) > 300
    assert known.items() <= NUMBERS.items()


def test_sizes_agree_with_the_headers(compile_c):
    headers = """
        asm/ldt linux/aio_abi linux/futex linux/io_uring linux/kexec mqueue poll signal sys/epoll sys/resource
        sys/sem sys/socket sys/stat sys/statfs sys/sysinfo sys/time sys/times sys/timex sys/utsname time
        utime
    """
    source = "#define _GNU_SOURCE\n" + "".join(f"#include <{name}.h>\n" for name in headers.split())
    source += "typedef char *addr, *string;\n"
    for name, size in SIZES.items():
        is_plain = re.fullmatch(r"char|u?(short|int|long)|addr|string|\w+_t", name)
        source += f'_Static_assert(sizeof({"" if is_plain else "struct"} {name}) == {size}, "{name}");\n'
    assert compile_c(source, "-c").exists()


def test_argument_counts_agree_with_strace(compile_c, need):
    """The program makes every call under a filter that fails them all, so none has any effect."""
    # The uprobe calls pass through filters, and raise SIGILL.
    numbers = sorted(set(SYSCALLS) - {NUMBERS[name] for name in ("exit_group", "uretprobe", "uprobe")})
    program = compile_c("""
        #include <linux/filter.h>
        #include <linux/seccomp.h>
        #include <stdlib.h>
        #include <sys/prctl.h>
        #include <sys/syscall.h>
        #include <unistd.h>
        #define X 0x7abcdef0L /* no process, descriptor or address */
        int main(int argc, char **argv) {
            struct sock_filter rules[] = {
                BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
                BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 0, 1),
                BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
                BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | 1),
            };
            struct sock_fprog filter = {4, rules};
            if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter))
                return 1;
            while (*++argv) syscall(atoi(*argv), X, X, X, X, X, X);
            _exit(0);
        }""")
    command = [need("strace"), "-e", "raw=all", program, *map(str, numbers)]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    counts = {
        name: text.count("0x7abcdef0") for name, text in re.findall(r"^(\w+)\((.*?)\) += -1 EPERM", log, re.M)
    }
    ours = {call.name: len(call.arguments) for call in SYSCALLS.values() if call.implemented}
    common = ours.keys() & counts.keys()
    assert len(common) > 300
    assert {name: ours[name] for name in common} == {name: counts[name] for name in common}


def test_rules_name_arguments_of_their_own_call():
    for call in SYSCALLS.values():
        names = [argument.name for argument in call.arguments]
        assert len(set(names)) == len(names) <= 6, call.name
        for argument in call.arguments:
            if isinstance(argument, Irregular):
                assert argument.decided_by in names, call.name
                continue
            assert argument.type in SIZES, call.name
            assert all(part.argument in ("", *names) for part in argument if isinstance(part, Count)), (
                call.name
            )


def test_every_call_can_be_described():
    for number, call in SYSCALLS.items():
        name, prototype = describe(number)
        assert (name, len(prototype.parameters)) == (call.name, len(call.arguments))
        assert compile_prototype(prototype, Limits(), system_call=True)
    assert describe(9999)[0] == "syscall_9999"


def test_buffers_are_read_when_and_as_far_as_they_hold_data():
    read, write, execve = (describe(NUMBERS[name])[1] for name in ("read", "write", "execve"))
    assert (read.parameters[1], read.first_output) == (t.Pointer(t.Text(t.Length("result"))), 1)
    assert (write.parameters[1], write.first_output) == (t.Pointer(t.Text(t.Length("argument", 2))), None)
    assert execve.parameters == (STRING, t.Pointer(t.Array(STRING, t.UNTIL_ZERO)), ADDRESS)
