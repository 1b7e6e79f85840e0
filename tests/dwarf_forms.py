"""One C++ program of two units, built in each form that debug information comes in."""

import shlex
import subprocess
from typing import NamedTuple

from underglass.elf.file import ElfFile
from underglass.symbols.debug_files import find_debug_files

HEADER = """\
namespace geometry {
struct Point { int x, y; };
enum class Turn : short { left = -1, none, right = 300 };
struct Shape {
    virtual ~Shape();
    long id;
    static int count;
    int scaled(int factor) const;
};
struct Owner { Owner(); Owner(const Owner &); int *held; };
}
typedef struct Node {
    Node *next;
    unsigned low : 3;
    int middle : 13;
    unsigned long high : 40;
    union { float real; char bytes[2][3]; };
    int (*compare)(const void *, ...);
} Node_t;
struct Hidden;
extern volatile int sink;
__attribute__((always_inline)) inline int leaf(int value) {
    sink = value;  // leaf
    return value * sink;
}
__attribute__((always_inline)) inline int middle(int value) {
    int sum = 0;
    for (int i = 0; i < value; i++) sum += leaf(i);
    return sum;
}
extern "C" double measure(geometry::Point from, geometry::Turn turn, const Node_t *nodes, Hidden *hidden);
geometry::Owner pass(geometry::Owner owner, geometry::Shape &shape);
"""
MAIN = """\
#include "shared.h"
volatile int sink;
Node_t nodes[4];
thread_local long per_thread = 5, second_per_thread = 6;
__attribute__((noinline)) static int local(int value) { return middle(value) + per_thread; }
int main(int argc, char **argv) {
    geometry::Shape shape;
    pass(geometry::Owner(), shape);
    return measure({argc, 2}, geometry::Turn::left, nodes, nullptr) + local(argc) + shape.scaled(argc);
}
"""
OTHER = """\
#include "shared.h"
struct Hidden { char secret[24]; };
namespace geometry {
int Shape::count = 7;
Shape::~Shape() { sink = 0; }
int Shape::scaled(int factor) const { return middle(factor) * id; }
Owner::Owner() : held(nullptr) {}
Owner::Owner(const Owner &other) : held(other.held) {}
}
geometry::Owner pass(geometry::Owner owner, geometry::Shape &shape) { return owner; }
double measure(geometry::Point from, geometry::Turn turn, const Node_t *nodes, Hidden *hidden) {
    return middle(from.x) + leaf(from.y) + (int)turn + nodes->low + (hidden && hidden->secret[0]);
}
"""


class Form(NamedTuple):
    compiler: str
    flags: str
    afterwards: tuple[str, ...] = ()  # commands


SPLIT_OFF = ("objcopy --only-keep-debug program program.debug", "strip program")
REMOVE_DWO = "rm main.dwo other.dwo"
FORMS = {
    **{f"gcc-{n}": Form("g++", f"-gdwarf-{n}") for n in (2, 3, 4, 5)},
    **{f"clang-{n}": Form("clang++", f"-gdwarf-{n}") for n in (2, 3, 4, 5)},
    "gcc-unoptimised": Form("g++", "-g -O0"),
    "gcc-lto": Form("g++", "-g -flto -fno-inline -fno-ipa-cp -fno-ipa-sra -rdynamic"),
    "gcc-4-64bit": Form("g++", "-gdwarf-4 -gdwarf64"),
    "gcc-5-64bit": Form("g++", "-gdwarf-5 -gdwarf64"),
    "clang-5-64bit": Form("clang++", "-gdwarf-5 -gdwarf64"),
    "clang-lld-sections": Form("clang++", "-g -ffunction-sections -fuse-ld=lld -Wl,--gc-sections -rdynamic"),
    "gcc-4-type-units": Form("g++", "-gdwarf-4 -fdebug-types-section"),
    "gcc-5-type-units": Form("g++", "-gdwarf-5 -fdebug-types-section"),
    "clang-5-type-units": Form("clang++", "-gdwarf-5 -fdebug-types-section"),
    "zlib": Form("g++", "-g", ("objcopy --compress-debug-sections=zlib program",)),
    "zlib-gnu": Form("g++", "-g", ("objcopy --compress-debug-sections=zlib-gnu program",)),
    "zstd": Form("g++", "-g", ("objcopy --compress-debug-sections=zstd program",)),
    "debuglink": Form("g++", "-g", (*SPLIT_OFF, "objcopy --add-gnu-debuglink=program.debug program")),
    "dwz": Form("g++", "-g", ("cp program twin", "dwz -m common.debug program twin")),
    "dwz-5": Form("g++", "-g", ("cp program twin", "dwz -5 -m common.debug program twin")),
    "gcc-4-dwo": Form("g++", "-gdwarf-4 -gsplit-dwarf"),
    "gcc-5-dwo": Form("g++", "-gdwarf-5 -gsplit-dwarf"),
    "gcc-5-dwo-type-units": Form("g++", "-gdwarf-5 -gsplit-dwarf -fdebug-types-section"),
    "clang-4-dwo": Form("clang++", "-gdwarf-4 -gsplit-dwarf"),
    "clang-5-dwo": Form("clang++", "-gdwarf-5 -gsplit-dwarf"),
    "gcc-4-dwp": Form("g++", "-gdwarf-4 -gsplit-dwarf -fdebug-types-section", ("dwp -e program", REMOVE_DWO)),
    "clang-5-dwp": Form(
        "clang++",
        "-gdwarf-5 -gsplit-dwarf -fdebug-types-section",
        ("llvm-dwp -e program -o program.dwp", REMOVE_DWO),
    ),
}


def build(form, folder, need):
    """Leaves `program` in the form, and `linked` as it was before the commands that follow linking."""
    for name, text in {"shared.h": HEADER, "main.cpp": MAIN, "other.cpp": OTHER}.items():
        (folder / name).write_text(text)
    if "-fuse-ld=lld" in form.flags:
        need("ld.lld")
    compiler = f"{form.compiler} -w -O2 {form.flags}"
    commands = [
        f"{compiler} -c main.cpp other.cpp",
        f"{compiler} main.o other.o -o program",
        "cp program linked",
    ]
    for command in (*commands, *form.afterwards):
        program, *arguments = shlex.split(command)
        subprocess.run([need(program), *arguments], cwd=folder, check=True)
    return folder / "program"


def open_info(path, jobs=None):
    return find_debug_files(ElfFile.open(path)).open(jobs)
