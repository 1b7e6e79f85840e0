"""What the manual's examples take for granted: programs, files, and names that the prose introduces."""

PROGRAM = """#include <stdio.h>
#include <stdlib.h>
int main(void) { return fopen("/absent", "r") ? !getenv("HOME") : 3; }"""

PARSE = """#include <stdlib.h>
#include <string.h>
int main(int argc, char **argv) {
    char *name = malloc(strlen("parse"));
    strcpy(name, argc > 9 ? argv[1] : "parse");
    free(name);
}"""

NAMES = """#include <stdlib.h>
struct entry { char *name; };
static void read_name(struct entry *entry) {
    entry->name = malloc(100);
}
int main(void) {
    struct entry *entry = malloc(sizeof *entry);
    read_name(entry);
    free(entry);
}"""

# With an argument it waits for a tool to attach, which makes a new mapping, and only then does its work.
SERVER = """volatile int total;
namespace n {
inline void inner(int step) { total = step; }
inline void outer(int step) { inner(step), total = 2; }
}
__attribute__((noinline)) void caller(long step) { n::outer(step); }

#include <cstdio>
#include <cstdlib>
#include <fcntl.h>
#include <sys/prctl.h>
#include <unistd.h>
extern "C" __attribute__((noinline)) int parse(size_t size) {
    char *volatile text = (char *)malloc(size);
    free(text);
    return close(open("/dev/null", O_RDONLY));
}
static long extent() {
    static char text[1 << 16];
    int file = open("/proc/self/maps", O_RDONLY);
    long size = 0;
    for (long got; (got = read(file, text, sizeof text)) > 0;)
        size += got;
    return close(file), size;
}
int main(int argc, char **) {
    if (argc > 1) {
        prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
        long alone = extent();
        write(1, "ready\\n", 6);
        while (extent() == alone)
            usleep(10000);
    }
    caller(argc);
    return parse(5000 * argc);
}"""

# A placeholder, and what a reader would write for it. The test itself supplies pids, ports and addresses.
PLACEHOLDERS = {
    r" ?\[ARGUMENT\.\.\.\]|[\[\]]": "",
    r"\bPROGRAM\b|\bIN\b|(?:(?<=-e )|(?<=inspect ))FILE\b": "./server",
    r"\bFILE\.\.\.": "new.out",
    r"\bFUNCTION\b": "parse",
    r"\bEXPRESSION\b": "'size > 4096'",
    r"\bSCRIPT\.py": "script.py",
    r"\bTOOL\.py": "examples/block_counter.py",
    r"\.out\.PID\b": ".out.*",
}

# A file that a command names, and how it came to be.
INPUTS = {
    "script.py": "echo 'print(program.function(\"parse\"))' > script.py",
    "callgrind.out.1234": "underglass callgrind --callgrind-out-file=callgrind.out.1234 ./server",
    "massif.out.1234": "underglass massif --massif-out-file=massif.out.1234 ./server",
    "old.out": "underglass callgrind --callgrind-out-file=old.out ./server",
    "new.out": "underglass callgrind --callgrind-out-file=new.out ./server",
    "ranks/": "mkdir ranks && underglass memcheck --json-file=ranks/%p.json ./parse",
}

# By a phrase of an example, the Python that must come before it.
BEFORE = {
    "for flow in simple_flows(code)": """
        from underglass.x86.dataflow import Rule, simple_flows
        code = bytes.fromhex("4801d8")  # add rax, rbx
        def read(place): return [False] * place.size
        def write(place, marks): assert len(marks) == place.size
    """,
    'program.function("parse")': """
        program = ug.Binary("server")
        @ug.snippet
        def on_exit(call): pass
        on_allocation = on_exit
    """,
    'Syscall("accept"': "from underglass.linux.syscalls import FD, If, InOut, Sized, Syscall",
    "_writes(8)": "from underglass.linux.syscall_ioctls import _writes",
    "Unwinder([": """
        from underglass.elf.file import ElfFile
        file, bias, rsp, rbp = ElfFile.open("server"), 0, 1 << 30, 0
        rip = start = ug.Binary("server").function("parse").address
        end = start + 1
        def read(address, size): return bytes(size)
    """,
    "read_state(": """
        import subprocess
        def read_after_a_run(path, read=ug.read_state):
            subprocess.run("./server.counted", check=True)
            return read(path)
        ug.read_state = read_after_a_run
    """,
}

# Follows each Python example, and puts to work the tools and the snippets that it has only defined.
AFTER = """
from underglass.snippets.source import Snippet
for each in list(globals().values()):
    if isinstance(each, type) and issubclass(each, ug.Tool) and each.__module__ == "__main__":
        assert ug.run("./server", each()).status == 0
    elif isinstance(each, Snippet):
        with ug.launch(["./server"]) as process:
            function = process.function("open", "libc.so*")
            (function.exit if "exit" in each.__name__ else function.entry).insert(each)
            while isinstance(outcome := process.wait(), ug.Stopped):
                pass
        assert outcome.status == 0
"""
