"""Types from a real compiler's DWARF lead snippets to where that compiler puts things."""

import ctypes
import struct

import pytest
from hook_rig import Machine, Rig, define

from underglass.dwarf.info import DebugInfo
from underglass.elf.file import ElfFile
from underglass.errors import SnippetError
from underglass.snippets.debug_types import convert_signature, convert_type
from underglass.snippets.hook import compile_hook
from underglass.snippets.state import Array
from underglass.snippets.target import Site
from underglass.snippets.types import Integer, Pointer

SOURCE = r"""
struct Base { short id; };
struct Node : Base {
    const Node *next;
    unsigned mode : 3;
    int delta : 9;
    union { float share; int bits; };
    long grid[2][3];
    enum Color { RED = -1 } color;
};
struct Mixed { double x; int n; };
struct Big { long words[4]; };
struct Owner { long held; ~Owner() {} };
typedef unsigned char byte;

extern "C" {
/* Declared here, and replaced below by a trampoline to the hook. */
Owner probe(byte small, long double wide, Mixed mixed, Big big, Owner owner, const Node &node, float f,
            __int128 huge, int last);
Owner model(byte small, long double wide, Mixed mixed, Big big, Owner owner, const Node &node, float f,
            __int128 huge, int last) { return owner; }
long double precise() { return 1; }
void *hook;
void drive()
{
    Node tail = {{-7}}, head = {{1}, &tail, 5, -200, {0.25f}, {{0}, {0, 0, 12}}, Node::RED};
    probe(200, 1.0L, {1.5, -3}, {{0, 0, 0, 44}}, {55}, head, 2.5f, 1, -9);
}
}
asm(".text\n.globl probe\nprobe: lea -144(%rsp), %rsp\n push $0\n mov hook@GOTPCREL(%rip), %rax\n"
    "call *(%rax)\n lea 152(%rsp), %rsp\n mov %rdi, %rax\n ret");
"""
EXPECTED = {
    "args.small": 200,
    "args.mixed.x": 1.5,
    "args.mixed.n": -3,
    "args.big.words[3]": 44,
    "args.owner.held": 55,
    "args.node.next.id": -7,
    "args.node.mode": 5,
    "args.node.delta": -200,
    "args.node.share": 0.25,
    "args.node.grid[1][2]": 12,
    "args.node.color": -1,
    "args.f": 2.5,
    "args.last": -9,
}


@pytest.fixture(params=["-gdwarf-4", "-gdwarf-5 -O2"])
def built(compile_cpp, request):
    path = str(compile_cpp(SOURCE, f"-std=c++17 {request.param}", name="types.so"))
    with DebugInfo(ElfFile.open(path)) as debug:
        yield ctypes.CDLL(path), debug


def test_arguments_and_fields(built):
    (library, debug), rig, out = built, Rig(), Array(len(EXPECTED), 0.0)
    body = "".join(f"    out[{index}] = {text}\n" for index, text in enumerate(EXPECTED))
    hook = define(f"@snippet\ndef hook(call):\n    args = call.args\n{body}", out=out)
    address = rig.load(hook, signature=convert_signature(debug.function("model")))
    ctypes.c_void_p.in_dll(library, "hook").value = address
    library.drive()
    assert dict(zip(EXPECTED, out, strict=True)) == EXPECTED


def test_results(built):
    (_, debug), rig = built, Rig()
    hook = define("@snippet\ndef hook(call):\n    call.registers.rbx = call.result.held")
    address = rig.load(hook, "exit", signature=convert_signature(debug.function("model")))
    assert Machine.make(rax=rig.put(struct.pack("q", 66))).run(address) == {"rbx": 66}
    with pytest.raises(SnippetError, match="in an x87 register"):
        rig.load(hook, "exit", signature=convert_signature(debug.function("precise")))


def test_named_types_and_specialised_copies(built):
    _, debug = built
    assert convert_type(debug.type("byte")) == Integer(1, False)
    node = convert_type(debug.type("Node"))
    assert node.members["next"].type == Pointer(node)
    assert convert_signature(debug.function("model"), "model.isra.0") is None


@pytest.mark.parametrize(("body", "needed"), [("call.registers.rax = call.tag", 0), ("call.args[0] = 1", 1)])
def test_the_signature_is_asked_for_only_if_it_is_needed(body, needed):
    asked = []
    hook = compile_hook(
        define(f"@snippet\ndef hook(call): {body}"), Site("entry", lambda: asked.append(1)), Rig()
    )
    assert (len(asked), hook.uses_signature) == (needed, needed)
