"""Runs real programs under memcheck, and shows each error that Valgrind does not report too.

usage: python benchmarks/false_errors.py [--valgrind PATH] [NAME...]

A program that is not installed is named and passed over. Valgrind runs only where memcheck reports something.
"""

import argparse
import functools
import http.server
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from xml.etree import ElementTree

from measuring import UNDERGLASS

FILES = {
    "text": "".join(f"{n * 7919 % 1009} line {n:x} of some text\n" for n in range(4000)),
    "a.c": "#include <stdio.h>\nint main(int n, char **v) { while (n--) puts(v[n]); }\n",
    "a.s": ".globl _start\n_start: mov $60, %eax\nxor %edi, %edi\nsyscall\n",
    "a.rs": 'fn main() { println!("{:?}", (1..9).map(|n| n * n).collect::<Vec<_>>()); }\n',
    "a.json": '{"a": [1, 2.5, {"b": "c"}], "d": null}\n',
    "a.tcl": "puts [lsort [regexp -all -inline {\\w+} [read [open a.c]]]]\n",
    "a.bc": "scale = 200; 4 * a(1)\n",
    "Makefile": "all: $(patsubst %.c,%.x,$(wildcard *.c))\n%.x: %.c\n\t@echo $<\n",
}
SET_UP = "git init -q . && git add . && git -c user.name=a -c user.email=a@b commit -qm one && as a.s -o a.o"
SQL = (
    "create table t(a, b); with recursive n(i) as (select 1 union select i + 1 from n where i < 2000) "
    "insert into t select i, hex(i * i) from n; create index x on t(b); select sum(a), max(b) from t"
)
PROGRAMS = {
    "gzip": "gzip -9cn text",
    "bzip2": "bzip2 -c text",
    "xz": "xz -c -T2 text",
    "zstd": "zstd -c -12 text",
    "lz4": "lz4 -c -9 text",
    "brotli": "brotli -c -q 9 text",
    "tar": "tar cf - text a.c",
    "sha256sum": "sha256sum text",
    "openssl-digest": "openssl dgst -sha512 text",
    "openssl-cipher": "openssl enc -aes-256-ctr -pbkdf2 -nosalt -k key -in text",
    "openssl-keys": "openssl req -x509 -newkey ec -pkeyopt group:P-256 -nodes -subj /CN=a -keyout k -out c",
    "gpg": "gpg --homedir . --batch --no-autostart --passphrase a --s2k-count 65536 --yes -o g -c text",
    "ssh-keygen": "ssh-keygen -q -t ed25519 -N '' -f key$$",
    "curl": "curl -s --noproxy '*' http://127.0.0.1:$PORT/text",
    "git": "git log -p --stat",
    "sqlite3": f"sqlite3 :memory: '{SQL}'",
    "perl": r"""perl -ne '$c{$_}++ for /(\w+)/g; END { print join ",", sort keys %c }' text""",
    "python": "/usr/bin/python3 -c 'import json, ssl, decimal; print(json.dumps(str(decimal.Decimal(7))))'",
    "lua": """lua5.4 -e 't = {} for i = 1, 5000 do t[i] = i .. "x" end table.sort(t) print(t[9])'""",
    "tcl": "tclsh a.tcl",
    "bash": "bash -c 'for w in $(<a.c); do echo ${w^^}; done'",
    "gawk": "gawk '{ n[$1] += length($0) } END { print n[7] }' text",
    "sed": r"sed -E 's/([a-f]+) (of)/\2 \1/' text",
    "grep": "grep -Pic 'LINE [a-c]+' text",
    "sort": "sort -k3 text",
    "diff": "diff text a.c",
    "find": "find /usr/include/linux -name 'a*.h' -ls",
    "ls": "ls -l /usr/lib",
    "jq": "jq -S '.a | map(tostring)' a.json",
    "bc": "bc -lq a.bc",
    "make": "make -n",
    "cmake": "cmake -E capabilities",
    "as": "as a.s -o b.o",
    "ld": "ld a.o -o b",
    "lld": "ld.lld a.o -o b",
    "objdump": "objdump -d /bin/true",
    "gcc": "$(gcc -print-prog-name=cc1) -quiet -imultiarch x86_64-linux-gnu -O2 a.c -o -",
    "clang": "clang -O2 -S a.c -o -",
    "rustc": "$(rustc --print sysroot)/bin/rustc -O --emit=asm a.rs -o -",
    "gdb": "gdb -nx -batch -ex 'info files' /bin/true",
    "ripgrep": r"rg -j2 --sort path -c '\bstruct \w+' /usr/include/linux",
    "fd": "fdfind -1 stdio.h /usr/include -d1",
    "busybox": "busybox sort text",
}


def shell(line: str, folder: Path) -> subprocess.CompletedProcess[bytes]:
    return subprocess.run(
        ["bash", "-c", line], cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, check=False
    )


def checked(checker: str, line: str, folder: Path) -> tuple[tuple[int, bytes], dict[tuple[str, str], str]]:
    """How the program ended, and its errors: by kind and top frame outside the checker, their stacks."""
    options = "--xml=yes --xml-file=report.xml --child-silent-after-fork=yes --show-leak-kinds=none"
    done = shell(f"{shlex.quote(checker)} -q {options} --errors-for-leak-kinds=none {line}", folder)
    errors = {}
    for error in ElementTree.parse(folder / "report.xml").iter("error"):
        frames = [
            frame.findtext("fn") or os.path.basename(frame.findtext("obj") or "???")
            for frame in error.findall("stack[1]/frame")
        ]
        errors[error.findtext("kind") or "", frames[0]] = " < ".join(frames[:4])
    return (done.returncode, done.stdout), errors


def judge(line: str, folder: Path, valgrind: str) -> list[str]:
    native = shell(line, folder)
    outcome, errors = checked(f"{UNDERGLASS}-valgrind", line, folder)
    theirs = checked(valgrind, line, folder)[1] if errors and shutil.which(valgrind) else {}
    faults = [f"{key[0]} in {stack}" for key, stack in errors.items() if key not in theirs]
    return faults + ["its status or output has changed"] * (outcome != (native.returncode, native.stdout))


class QuietHandler(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_: object) -> None:
        pass


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"only these, of {', '.join(PROGRAMS)}")
    parser.add_argument("--valgrind", default="valgrind", metavar="PATH")
    options = parser.parse_args()
    failed = 0
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for file, text in FILES.items():
            (folder / file).write_text(text)
        shell(SET_UP, folder)
        server = http.server.HTTPServer(("127.0.0.1", 0), functools.partial(QuietHandler, directory=name))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        os.environ |= {"PORT": str(server.server_port), "DEBUGINFOD_URLS": ""}
        for program in options.names or PROGRAMS:
            line = PROGRAMS[program]
            if shell(f"set -- {line}; command -v $1", folder).returncode:
                print(f"{program}: not installed")
                continue
            faults = judge(line, folder, options.valgrind)
            print(f"{program}: {len(faults) or 'no'} faults", *faults[:20], sep="\n    ", flush=True)
            failed += bool(faults)
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
