"""One use of each command and each way in from Python, on a program whose path is awkward."""

import shlex
import subprocess
from pathlib import Path

EXAMPLES = Path(__file__).parents[1] / "examples"
NAME = "prögram é"
SOURCE = """#include <fcntl.h>
#include <stdlib.h>
__attribute__((noinline)) char *obtain(size_t size) { return malloc(size); }
int main(void) {
    char *volatile block = obtain(5000);
    block[5000] = 1, block = 0;
    return close(creat("dätä file", 0666));
}"""
FILES = {
    "scrípt 1.py": """import underglass as ug
@ug.snippet
def end(call):
    call.result = 7
program.function("main").exit.insert(end)
""",
    "töol 1.py": (EXAMPLES / "block_counter.py").read_text(),
    "hïde it.supp": f"{{\nnäme\nMemcheck:Addr1\nsrc:{NAME}.c\n}}\n",
    "prötos 1.conf": "enum(FINE=0) close(hide(int));\n",
    "höoks 1.c": """#include <underglass.h>
UG_HOOK(void *, malloc, size_t size) { ug_emit(&size, sizeof size); return UG_ORIGINAL(size); }
""",
    "hélpers 1.c": '#include "engine.h"\nuint64_t ug_blocks;\nUG_HELPER(count) { ug_blocks++; }\n',
    "töol 2.py": (EXAMPLES / "memory_tracer.py").read_text(),
    "compiling.py": f"""import underglass as ug
for via in "got", "patch", "preload":
    with ug.interpose(["./{NAME}"], "höoks 1.c", via=via) as run:
        print(via, 5000 in [int.from_bytes(each.data, "little") for each in run], end=" ")
class Blocks(ug.Tool):
    image = ug.compile_helpers("hélpers 1.c")
    def instrument(self, block):
        block.before("count")
    def finish(self, process):
        print(int.from_bytes(process.read(process.symbol("ug_blocks"), 8), "little") > 1000)
ug.run("./{NAME}", Blocks())
""",
}
# A command, in which @ is the program, and what it must print or write. Later ones read earlier ones' files.
USES = {
    "trace -F 'prötos 1.conf' -w 2 -o 'träce 1' @ && /bin/cat 'träce 1'": "= FINE",
    "trace --json -o 'träce 2' @": "",
    "scope -- @": "dätä file",
    "scope --via got -- @": "dätä file",
    "scope --via preload -o 'événts 1' -- @": "",
    "leaks --show-leak-kinds=all -- @": f"obtain ({NAME}.c:3)",
    "leaks --via preload --show-leak-kinds=all -- @": f"obtain ({NAME}.c:3)",
    "memcheck @": "6 | block[5000] = 1",
    "valgrind --log-file='lög 1' @ && /bin/cat 'lög 1'": f"main ({NAME}.c:6)",
    "valgrind --suppressions='hïde it.supp' @": "0 contexts (suppressed: 1 from 1)",
    "valgrind --xml=yes --xml-file='fíndings 1' --json-file='fíndings 2' @": "",
    "helgrind @": "no errors",
    "massif --massif-out-file='héap 1' @": f"obtain ({NAME}.c:3)",
    "cachegrind --cachegrind-out-file='cäches 1' @": "D1",
    "callgrind --callgrind-out-file='cälls 1' @": "main",
    "report 'fíndings 1' 'fíndings 2'": f"{NAME}.c:6",
    "report 'fíndings 1' --format sarif": "pr%C3%B6gram%20%C3%A9.c",
    "report 'fíndings 2' --format junit": f"{NAME}.c:6",
    "report 'événts 1' 'träce 2'": "dätä file",
    "report 'héap 1' 'cäches 1' 'cälls 1' -o 'päge 1.html' && /bin/cat 'päge 1.html'": "obtain(5000)",
    "symbolize -f -e @ obtain": f"{NAME}.c:3",
    "inspect @": NAME,
    "break obtain --if 'size > 4096' -- @": f"{NAME}.c:5",
    "probe 'scrípt 1.py' -- @; echo status $?": "status 7",
    "rewrite 'scrípt 1.py' @ -o 'cöpy 1' && './cöpy 1'; echo status $?": "status 7",
    "run --tool 'töol 1.py' -- @": "blocks",
    "run --tool 'töol 2.py' -- @ && /bin/cat memory.trace": " W 0x",
    "shims 'shïms 1' && 'shïms 1/ltrace' @": "malloc(5000)",
    "completion bash": "complete",
    "cache info": "underglass: ",
    "doctor @": f"{NAME} has it",
}


def prepare(folder):
    for name, text in {**FILES, f"{NAME}.c": SOURCE}.items():
        (folder / name).write_text(text, encoding="utf-8")
    subprocess.run(["cc", "-g", "-w", f"{NAME}.c", "-o", NAME], cwd=folder, check=True)


def use_all(scripts, folder, environment, **user):
    """Only the last use gets a PATH, and so a compiler."""

    def run(command, expected, path):
        finished = subprocess.run(
            ["/bin/sh", "-c", command],
            cwd=folder,
            env={**environment, "PATH": path},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            timeout=300,
            **user,
        )
        is_right = expected in finished.stdout and "Traceback" not in finished.stdout
        return [] if finished.returncode == 0 and is_right else [f"{command}\n{finished.stdout[-2000:]}"]

    failures = []
    for use, expected in USES.items():
        command = use.replace("@", shlex.quote(str(folder / NAME)))
        failures += run(f"{shlex.quote(str(scripts / 'underglass'))} {command}", expected, "/absent")
    python = shlex.quote(str(scripts / "python"))
    failures += run(f"{python} compiling.py", "got True patch True preload True True", "/usr/bin:/bin")
    assert not failures, "\n".join(failures)
