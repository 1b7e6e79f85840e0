import re
import subprocess

from underglass.analysis.calls import types as t
from underglass.analysis.calls.syscalls import describe
from underglass.analysis.calls.values.program import Limits, compile_prototype
from underglass.analysis.calls.vocabulary import ADDRESS, STRING
from underglass.linux.syscall_arguments import CONSTANTS, SIZES, All, Cases, Memory, Struct, constants, shown
from underglass.linux.syscall_queues import SUBMISSION
from underglass.linux.syscalls import NUMBERS, SYSCALLS


def test_numbers_agree_with_the_headers(compile_c):
    macros = compile_c("#include <asm/unistd.h>", "-E -dM").read_text()
    declared = {name: int(number) for name, number in re.findall(r"#define __NR_(\w+) (\d+)", macros)}
    known = {name: number for name, number in declared.items() if number <= max(SYSCALLS)}
    assert len(known) > 300
    assert known.items() <= NUMBERS.items()


def terms(term):
    """The term and all within it."""
    yield term
    match term:
        case Struct(members=inner) | Memory(type=Struct() as inner):
            yield from terms(inner)
        case All(inner):
            for each in inner:
                yield from terms(each)
        case Cases(_, branches, default):
            yield from terms(All((*branches.values(), default)))
        case dict():
            yield from terms(All(tuple(term.values())))


TERMS = list(terms(All((SUBMISSION, *(each for call in SYSCALLS.values() for each in call.arguments)))))


def including(headers):
    return "#define _GNU_SOURCE\n" + "".join(f"#include <{name}.h>\n" for name in headers.split())


def test_sizes_and_offsets_agree_with_the_headers(compile_c):
    source = including("""
        stddef asm/ldt linux/aio_abi linux/filter linux/futex linux/io_uring linux/kexec linux/sched
        mqueue poll signal sys/epoll sys/resource sys/sem sys/socket sys/stat sys/statfs sys/sysinfo
        sys/time sys/times sys/timex sys/utsname time utime
        """)
    source += "typedef char *addr, *string;\n"
    structures = [Struct(name, size, {}) for name, size in SIZES.items()]
    for name, size, members, _ in structures + [
        each for each in TERMS if isinstance(each, Struct) and each.name
    ]:
        is_plain = re.fullmatch(r"char|u?(short|int|long)|addr|string|\w+_t", name)
        type = name if is_plain else f"struct {name}"
        source += f'_Static_assert(sizeof({type}) == {size}, "{name}");\n'
        for offset, member in members.items():
            if (simple := shown(member)) and simple.name[:1].isalpha():
                source += f'_Static_assert(offsetof({type}, {simple.name}) == {offset}, "{simple.name}");\n'
    assert compile_c(source, "-c").exists()


def test_constants_agree_with_the_headers(compile_c):
    """Those that are newer than the installed headers go unchecked."""
    keys = [CONSTANTS, *(key for each in TERMS if isinstance(each, Cases) for key in each.branches)]
    ours = {pair for key in keys for pair in constants(key).items()}
    checked = set()
    for headers in (
        """
        errno asm/termbits fcntl limits netinet/in netinet/tcp scsi/sg signal sys/epoll sys/ioctl
        sys/mman sys/msg sys/sem sys/select sys/shm sys/socket sys/stat sys/time sys/timex time
        """,
        """
        stddef asm/termbits asm/ioctls asm/prctl asm/ptrace-abi linux/aio_abi linux/bpf linux/cdrom
        linux/dqblk_xfs linux/ethtool linux/fiemap linux/fs linux/futex linux/hdreg linux/if_packet
        linux/if_tun linux/io_uring linux/kcmp linux/kd linux/keyctl linux/loop linux/membarrier
        linux/mempolicy linux/mount linux/nsfs linux/perf_event linux/prctl linux/ptrace linux/quota
        linux/reboot linux/sched linux/seccomp linux/sockios linux/userfaultfd linux/vt linux/wireless
        linux/blkpg sys/socket linux/vm_sockets
        """,
    ):
        source = including(headers)
        declared = set(re.findall(r"\b[A-Z]\w+", compile_c(source, "-E -dD").read_text()))
        present = {(name, value) for name, value in ours if name in declared}
        source += "".join(
            f'_Static_assert((unsigned){name} == {value}, "{name}");\n' for name, value in present
        )
        compile_c(source, "-c")
        checked |= present
    assert len(checked) > 450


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


def test_arguments_have_names_of_their_own():
    for call in SYSCALLS.values():
        names = [shown(argument).name for argument in call.arguments]
        assert len(set(names)) == len(names) <= 6, call.name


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
