"""Random sequences of instructions end in the same state natively, relocated, translated and checked."""

import random
import subprocess
from pathlib import Path

import pytest

import underglass as ug

# By size. rbp points to the data, and rsp is left to the stack.
REGISTERS = {
    "q": "rax rcx rdx rbx rsi rdi r8 r9 r10 r11 r10 r11 r12 r13 r14 r15",
    "l": "eax ecx edx ebx esi edi r8d r9d r10d r11d r10d r11d r12d r13d r14d r15d",
    "w": "ax cx dx bx si di r8w r10w r11w r15w",
    "b": "al cl dl bl sil dil r8b r10b r11b r14b",
}
CONDITIONS = {"o": "o", "c": "c", "z": "z", "s": "s", "p": "p", "be": "cz", "l": "so", "le": "zso"}
FLAG_BITS = {"c": 1, "p": 4, "z": 0x40, "s": 0x80, "o": 0x800}
ALL = "cpzso"
WAYS = ("{r}, {e}", "{e}, {r}", "${i}, {e}")
FORGET_POINTERS = "mov %rcx, %rsi; mov %rcx, %rdi"
UNDER_RED_ZONE = "lea -128(%rsp), %rsp; push {q}; pop {q}; lea 128(%rsp), %rsp"
# A template; the flags that it reads, sets, and leaves undefined. {s} is a size, {r} a register of that size,
# {q} a whole one, {m} memory, {e} either, {x} a vector register, {c} a condition and {n} a new label.
FORMS = [
    *((f"{op}{{s}} {way}", "", ALL, "") for op in ("add", "sub", "and", "or", "xor", "cmp") for way in WAYS),
    *((f"{op}{{s}} {{r}}, {{e}}", "c", ALL, "") for op in ("adc", "sbb")),
    *((f"{op}{{s}} {{e}}", "", "pzso", "") for op in ("inc", "dec")),
    *((f"{op}{{s}} {{r}}, {{e}}", "", "", "") for op in ("mov", "mov", "xchg")),
    ("mov{s} {e}, {r}", "", "", ""),
    ("neg{s} {e}", "", ALL, ""),
    ("not{s} {e}", "", "", ""),
    ("lock xadd{s} {r}, {m}", "", ALL, ""),
    ("lock cmpxchg{s} {r}, {m}", "", ALL, ""),
    ("shl{s} $3, {e}", "", "cpzs", "o"),
    ("rol{s} $1, {e}", "", "co", ""),
    ("sar{s} %cl, {e}", "", "", "co"),
    ("imul {m}, {q}", "", "co", "pzs"),
    ("bt {q}, {q}", "", "c", "pso"),
    ("movzbl %ah, %ecx; movb %bh, data+9(%rip)", "", "", ""),
    ("lea 5({q}, {q}, 4), {q}", "", "", ""),
    ("set{c} {m}", "?", "", ""),
    ("cmov{c} {m}, {q}", "?", "", ""),
    ("stc", "", "c", ""),
    ("push {q}; push {m}; pop {q}; pop {m}", "", "", ""),
    ("mov {q}, -24(%rsp); " + UNDER_RED_ZONE + "; mov -24(%rsp), {q}", "", "", ""),
    ("movq {q}, {x}; paddd {x}, {x}; movups {x}, {m}", "", "", ""),
    ("movups {m}, {x}; pshufd $27, {x}, {x}; movq {x}, {q}", "", "", ""),
    ("movzbl %r10b, %r11d; mov (%rbp, %r11), %r10", "", "", ""),
    ("lea 3(%rbp), %rsi; lea 7(%rbp), %rdi; mov $11, %ecx; rep movsb; " + FORGET_POINTERS, "", "", ""),
    ("lea 3(%rbp), %rsi; lea 9(%rbp), %rdi; mov $5, %ecx; repne cmpsb; " + FORGET_POINTERS, "", ALL, ""),
    ("j{c} {n}; not {q}; {n}:", "?", "", ""),
    ("jrcxz {n}; not {q}; {n}:", "", "", ""),
    ("mov $3, %ecx; {n}: not %r11; loop {n}", "", "", ""),
    ("call leaf", "", "", ""),
    ("call *leaf_pointer(%rip)", "", "", ""),
    ("lea leaf(%rip), %r11; call *%r11; mov %r10, %r11", "", "", ""),
    ("push {q}; call pops_one", "", "", ""),
    ("lea {n}(%rip), %rcx; jmp *%rcx; {n}: mov %rdx, %rcx", "", "", ""),
]  # fmt: skip
WHOLE = sorted(set(REGISTERS["q"].split()))
PROLOGUE = """
.data
data: .fill 300, 1, 0x35
leaf_pointer: .quad leaf
.globl data
.text
leaf: not %r10; ret
pops_one: mov 8(%rsp), %r11; ret $8
"""
DRIVER = """
#include <stdio.h>
#include <stdlib.h>
extern unsigned long data[37];
extern void (*cases[])(unsigned long *);
int main(int count, char **words) {
    for (int index = 0; cases[index]; index++) {
        unsigned long state[16], hash = 0;
        for (int word = index % 3; count > 1 && word < 37; word += 3) {
            volatile unsigned long *zero = malloc(8); /* undefined, and so the word becomes */
            data[word] ^= *zero, data[word] ^= *zero;
            free((void *)zero);
        }
        cases[index](state);
        for (int word = 0; word < 37; word++)
            hash = hash * 1000003 + data[word];
        for (int word = 0; word < 15; word++)
            printf("%lx ", state[word]);
        printf("%lx\\n", hash);
    }
}
"""


class Operands(dict):
    def __init__(self, dice, label, condition):
        super().__init__(s=dice.choice("qqlwb"), n=label, c=condition)
        self.dice = dice

    def __missing__(self, kind):
        dice = self.dice
        kind = dice.choice("rm") if kind == "e" else kind
        if kind == "m":
            return dice.choice(["{}(%rbp)", "data+{}(%rip)"]).format(dice.randrange(40))
        if kind in "ix":
            return str(dice.randrange(-128, 128)) if kind == "i" else f"%xmm{dice.randrange(4)}"
        return "%" + dice.choice(REGISTERS["q" if kind == "q" else self["s"]].split())


def random_function(dice, name):
    kept = ["rbp", "rbx", "r12", "r13", "r14", "r15"]
    lines = [f".type {name}, @function", f"{name}:", *(f"push %{each}" for each in [*kept, "rdi"])]
    lines += [f"movabs ${dice.getrandbits(dice.choice([2, 63]))}, %{each}" for each in WHOLE]
    lines += ["lea data(%rip), %rbp", *(f"movq %r{8 + each}, %xmm{each}" for each in range(4))]
    defined = set()
    for number in range(dice.randrange(5, 60)):
        template, reads, sets, spoils = dice.choice(FORMS)
        condition = dice.choice(list(CONDITIONS))
        if set(CONDITIONS[condition] if reads == "?" else reads) <= defined:
            lines.append(template.format_map(Operands(dice, f".L{name}_{number}", condition)))
            defined = defined - set(spoils) | set(sets)
    lines += ["xchg %rbp, (%rsp)", *(f"mov %{each}, {8 * at}(%rbp)" for at, each in enumerate(WHOLE))]
    if dice.random() < 0.5:  # else the last flags are dead
        defined = set()
    lines += ["pushf; pop %rax"] * bool(defined)
    lines += [f"and ${sum(FLAG_BITS[each] for each in defined)}, %eax", "mov %rax, 112(%rbp)", "pop %rdi"]
    return [*lines, *(f"pop %{each}" for each in reversed(kept)), "ret", f".size {name}, . - {name}"]


@pytest.mark.filterwarnings("ignore:.*a slow trap serves")
@pytest.mark.parametrize(
    ("seed", "flags"),
    [
        (0, "-fPIE -pie"),
        (1, "-no-pie"),
        *(pytest.param(seed, "", marks=pytest.mark.slow) for seed in range(40, 78)),
    ],
)
def test_all_ways_of_running_agree(seed, flags, compile_c, cli, tmp_path):
    dice, names = random.Random(seed), [f"case_{number}" for number in range(200)]
    lines = [PROLOGUE, *(line for name in names for line in random_function(dice, name))]
    lines += [
        ".data",
        ".globl cases",
        f"cases: .quad {', '.join(names)}, 0",
        '.section .note.GNU-stack, ""\n',
    ]
    (tmp_path / "cases.s").write_text("\n".join(lines))
    program = compile_c(DRIVER, f"{flags} {tmp_path / 'cases.s'}")
    expected = subprocess.run([program], capture_output=True, text=True, check=True).stdout
    assert len(set(expected.splitlines())) == len(names)

    greedy = Path(__file__).with_name("greedy_tool.py")
    tools = ["none", "memcheck", *["helgrind", "cachegrind", "callgrind"] * (seed > 1)]
    for words in [*(["valgrind", f"--tool={tool}"] for tool in tools), ["run", "--tool", greedy]]:
        run = cli(*words, "-q", "--", program)
        assert (run.stdout, run.stderr) == (expected, "")
    # Only undefined values take a block into the variant that follows them.
    run = cli("valgrind", "-q", f"--track-origins={'yes' if seed % 2 else 'no'}", program, "undefined")
    assert (run.stdout, "uninitialised" in run.stderr) == (expected, True)

    passed = ug.Counter()

    @ug.snippet
    def count():
        passed.add(1)

    with open(tmp_path / "relocated", "w") as output, ug.launch([program], stdout=output) as process:
        with process.batch():
            for name in names[:40]:
                for block in process.function(name).blocks:
                    block.entry.insert(count)
            for name in names[40:80]:  # so that every one of their instructions is moved
                for instruction in process.function(name).instructions:
                    instruction.before.insert(count)
        process.wait()
    assert ((tmp_path / "relocated").read_text(), passed.value >= 40 * 50) == (expected, True)
