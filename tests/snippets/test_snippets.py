"""What snippets can see and do. `rig.run` gives the registers that a hook changed."""

import ctypes
import errno
import mmap
import struct
import threading
import time

import pytest
from hook_rig import IMAGE, Machine, Rig, library, library_address

from underglass.snippets import intrinsics as ug
from underglass.snippets.source import snippet, stop_if
from underglass.snippets.state import Array, Counter, Variable
from underglass.snippets.target import TargetFunction, TargetVariable
from underglass.snippets.types import (
    BUILT_IN,
    DOUBLE,
    SIGNED,
    UNSIGNED,
    ArrayOf,
    Field,
    Pointer,
    Signature,
    Struct,
)
from underglass.x86.codegen.registers import EVERYTHING, FLAGS, R11, RDX, RSP, register_set

INT, CHAR, FLOAT = BUILT_IN["int"], BUILT_IN["char"], BUILT_IN["float"]
NODE = Struct(
    "struct node",
    32,
    lambda: [
        Field("next", Pointer(NODE), 0),
        Field("weight", INT, 8),
        Field("mode", BUILT_IN["unsigned"], 12, 0, 3),
        Field("delta", INT, 12, 3, 9),
        Field("", Struct("", 8, lambda: [Field("ratio", DOUBLE, 0)]), 16),
        Field("name", ArrayOf(CHAR, 8), 24),
    ],
)


def node(next=0, weight=0, bits=0, ratio=0.0, name=b""):
    return struct.pack("<QiId8s", next, weight, bits, ratio, name)


def reasons(hook):
    return {description.split(": ")[-1]: count for description, count in hook.abandoned.items()}


@pytest.fixture(params=["file", "process", "process with inline reads"])
def rig(request):
    rig = Rig(is_live=request.param != "file", recovers_faults="inline" in request.param)
    if rig.is_live:
        rig.control()
    return rig


@pytest.fixture
def live():
    rig = Rig()
    rig.control()
    return rig


def add_function(rig, name, signature=None):
    """A file finds it through a slot, as it would through the GOT."""
    for each, known in ((name, signature), ("__errno_location", None)):
        address = library_address(each)
        slot = rig.put(struct.pack("Q", address))
        rig.symbols[each] = TargetFunction(address if rig.is_live else slot, known, indirect=not rig.is_live)


def stops(rig, hook, machine, **site):
    """Whether the hook leaves by way of the controller."""
    taken = (ctypes.c_uint64 * 19).in_dll(library(), "snapshot")
    taken[18] = 0
    at = IMAGE.symbols["ug_snippet_stop"]
    rig.memory[at : at + 12] = b"\x48\xb8" + struct.pack("Q", library_address("take_snapshot")) + b"\xff\xe0"
    assert machine.run(rig.load(hook, **site)) == {}
    return bool(taken[18])


def test_counting_large_sizes_and_stopping_at_zero(live):
    large = Counter()

    @snippet
    def on_malloc(call):
        if call.args[0] > 4096:
            large.add(1)
        if call.args[0] == 0:
            ug.stop()

    assert [stops(live, on_malloc, Machine.make(size)) for size in (4096, 0, 4097, 1 << 40)] == [0, 1, 0, 0]
    assert large.value == 2


def test_assigning_the_result(rig):
    @snippet
    def fail(call):
        call.result = -1

    assert rig.run(fail, kind="exit") == {"rax": -1}


def test_arguments_in_registers_and_on_the_stack(rig):
    @snippet
    def hook(call):
        call.args[0], call.args[1] = call.args[1], call.args[0]
        call.args[7] += call.args[6] + call.return_address + call.tag
        call.float_args[1] *= 2

    changed = rig.run(hook, 1, 2, stack=[1000, 20, 300], floats=[0, 1.25])
    assert changed == {
        "rdi": 2,
        "rsi": 1,
        "stack2": 1243,
        "xmm1": struct.unpack("q", struct.pack("d", 2.5))[0],
    }


def test_before_a_call_no_return_address_precedes_the_arguments(rig):
    @snippet
    def hook(call):
        call.registers.r12 = call.args[6]
        call.registers.rbx = call.stack_pointer

    machine = Machine.make(stack=[5, 6])
    assert machine.run(rig.load(hook, "before_call")) == {"r12": 5, "rbx": machine.general[RSP]}


def test_go_passes_arguments_in_other_registers(rig):
    @snippet
    def hook(call):
        call.args[8] = call.args[0] - call.args[1]

    assert Machine.make(rax=10, rbx=3).run(rig.load(hook, is_go=True)) == {"r11": 7}


def test_an_argument_that_the_function_ignores_is_kept_for_the_next_snippet(rig):
    count = Counter()

    @snippet
    def hook():
        count.add()

    changed = Machine.make().run(rig.load(hook, live=EVERYTHING & ~register_set(RDX, R11, FLAGS)))
    assert set(changed) - {"flags"} == {"r11"}


def test_typed_arguments(rig):
    pair = Struct("struct pair", 16, lambda: [Field("count", INT, 0), Field("share", DOUBLE, 8)])
    signature = Signature(
        NODE, (("fd", INT), ("x", FLOAT), ("pair", pair), ("whole", NODE), ("size", UNSIGNED))
    )
    out = Array(6, 0.0)

    @snippet
    def hook(call):
        out[0], out[1], out[2] = call.args.fd, call.args[1], call.args["size"]
        out[3], out[4], out[5] = call.args.pair.count, call.args.pair.share, call.args.whole.weight

    single = struct.unpack("d", struct.pack("ff", 0.75, 9))[0]
    rig.run(hook, 0, 0x1234_FFFFFFFE, 7, -1, floats=[single, 0.25], stack=[0, 0, 44], signature=signature)
    assert list(out) == [-2, 0.75, 2.0**64, 7, 0.25, 44]


def test_a_large_result_is_reached_through_its_address(rig):
    @snippet
    def hook(call):
        call.result.weight += 1

    address = rig.put(node(weight=4))
    assert rig.run(hook, kind="exit", signature=Signature(NODE, ()), rax=address) == {}
    assert rig.get(address, 32) == node(weight=5)


def test_walking_a_list_by_field_names(rig):
    rig.types["struct node"] = NODE
    total = Variable(0.0)

    @snippet
    def hook(call):
        each = ug.cast("const struct node *", call.args[0])
        while each:
            if each.name != "skip":
                total.value += each.weight * each.ratio + each.mode + each.delta + each.name[0]
            each.delta = -3
            each = each.next

    last = rig.put(node(0, -4, 0xF000 | 0x1FF << 3 | 5, 0.5, b"a"))
    first = rig.put(node(rig.put(node(last, 1000, name=b"skip")), 10, 2 << 3, 1.5))
    assert rig.run(hook, first) == {}
    assert total.value == (15 + 2) + (-2 + 5 - 1 + ord("a"))
    assert rig.get(last, 32) == node(0, -4, 0xF000 | 0x1FD << 3 | 5, 0.5, b"a")


def test_globals(rig):
    level, table = rig.put(struct.pack("i", -3)), rig.put(struct.pack("3h", 10, 20, 30))
    rig.symbols["level"] = TargetVariable(level, 4)
    rig.symbols["ns::table"] = TargetVariable(
        rig.put(struct.pack("Q", table)), 6, ArrayOf(BUILT_IN["short"], 3), True
    )
    rig.symbols["LOUD"] = 100

    @snippet
    def hook(call):
        ug.target.level += ug.target["ns::table"][call.args[0]] + len(ug.target["ns::table"]) + ug.target.LOUD
        call.args[1] = ug.address_of(ug.target["ns::table"][1])

    assert rig.run(hook, 2) == {"rsi": table + 2}
    assert rig.run(hook, 3) == {}
    assert (rig.get(level, 4), reasons(hook)) == (struct.pack("i", 130), {"index out of range": 1})


def test_a_bad_address_abandons_the_snippet_and_is_counted(rig):
    reached = Counter()

    @snippet
    def hook(call):
        ug.memory.u16[call.args[1]] = ug.memory.i32[call.args[0]]
        reached.add()

    edge, constant = rig.put_before_hole(b"\1\2\3\4"), rig.allocate(4096, 4096)[1]
    rig.protect(constant, mmap.PROT_READ)
    bad = [(0, edge), (-1, edge), (1 << 63, edge), (edge + 1, edge), (edge, edge + 3), (edge, constant)]
    for source, to in [(edge, edge + 2), *bad]:
        assert rig.run(hook, source, to) == {}
    assert (reached.value, reasons(hook), rig.get(edge, 4)) == (1, {"bad address": len(bad)}, b"\1\2\1\2")
    assert [count for _, count in rig.storage.abandoned()] == [len(bad)]


def test_a_page_that_goes_away_is_recovered_from():
    rig = Rig(recovers_faults=True)
    rig.control()

    @snippet
    def hook(call):
        ug.memory.i64[call.args[0]] += 1

    page, address = rig.allocate(4096, 4096)[1], rig.load(hook)
    start, failed = (rig.image + IMAGE.symbols[name] for name in ("ug_copy", "ug_copy_failed"))
    rows = [(address + at, address + at + 1, address + to) for at, to in rig.hook.recoveries.items()]
    table = (ctypes.c_uint64 * 32)(start, failed, failed, *sum(rows, ()))
    library().recover_from_faults(table)
    try:
        for protection in (mmap.PROT_READ | mmap.PROT_WRITE, 0, mmap.PROT_READ):
            rig.protect(page, protection)
            assert Machine.make(page).run(address) == {}
    finally:
        library().recover_from_faults(None)
    assert (rig.get(page, 1), reasons(hook)) == (b"\1", {"bad address": 2})


@pytest.mark.parametrize(
    "text", ["", "/etc", "/etc/passwd", "a.conf", "x" * 63, "x" * 64, "é" * 100 + ".conf"]
)
def test_strings(rig, text):
    out = Array(7)

    @snippet
    def hook(call):
        path = ug.string(call.args[0])
        out[0], out[1], out[2] = len(path), path == text, call.args[0] in ("/etc", "other")
        out[3], out[4], out[5] = path.startswith("/etc/"), path.endswith(".conf"), "c/p" in path
        out[6] = not path

    assert rig.run(hook, rig.put_before_hole(text.encode() + b"\0")) == {}
    expected = [len(text.encode()), True, text == "/etc", text.startswith("/etc/"), text.endswith(".conf")]
    assert list(out) == [*expected, "c/p" in text, not text]


@pytest.mark.parametrize("text", [b"", b"a"])
def test_only_an_empty_string_is_false(rig, text):
    out = Array(2)

    @snippet
    def hook(call):
        out[0], out[1] = bool(ug.string(call.args[0])), (ug.string(call.args[0]) and 5) == 5

    assert rig.run(hook, rig.put(text + b"\0")) == {}
    assert list(out) == [bool(text)] * 2


def test_a_string_with_no_end_is_a_bad_address(rig):
    @snippet
    def hook(call):
        call.args[1] = len(ug.string(call.args[0])) if call.args[2] else call.args[0] == "abcd"

    unended = rig.put_before_hole(b"abc")
    assert [rig.run(hook, unended, 0, 1), rig.run(hook, unended, 0, 0), rig.run(hook, 0, 0, 1)] == [{}] * 3
    assert reasons(hook) == {"bad address": 3}


def test_calling_the_targets_functions(rig):
    add_function(rig, "weigh")
    add_function(rig, "sum")
    add_function(rig, "strlen")
    add_function(rig, "scale", Signature(FLOAT, (("x", FLOAT), ("by", INT))))
    out = Array(4, 0.0)

    @snippet
    def hook(call):
        out[0] = ug.target.weigh(call.args[0], 1, 1, 1, 1, 1, 1, 1, 1, ug.target.strlen("four"))
        out[1] = ug.cast("double", ug.target.sum(2, 0.5, call.float_args[0]))
        out[2] = ug.target.scale(3, -2)

    assert rig.run(hook, 100, floats=[2.0]) == {}
    assert list(out) == [184, 2.5, -6, 0]


@pytest.mark.parametrize("seed", range(4))
def test_a_call_leaves_registers_flags_and_errno_alone(rig, seed):
    add_function(rig, "trample")
    entered_well = Counter()

    @snippet
    def hook():
        entered_well.add(ug.target.trample())

    address = rig.load(hook)
    ctypes.set_errno(errno.EAGAIN)
    assert Machine.make(seed=seed).run(address, misalignment=seed * 5) == {}
    assert (entered_well.value, ctypes.get_errno()) == (1, errno.EAGAIN)


def test_setting_errno(rig):
    add_function(rig, "trample")

    @snippet
    def hook():
        ug.target.errno = errno.ENOMEM

    ctypes.set_errno(0)
    assert rig.run(hook) == {}
    assert ctypes.get_errno() == errno.ENOMEM


def test_a_snippet_that_calls_instrumented_code_does_not_recurse(rig):
    add_function(rig, "instrumented")
    runs = Counter()

    @snippet
    def hook():
        runs.add()
        ug.target.instrumented()

    ctypes.c_void_p.in_dll(library(), "inner_hook").value = rig.load(hook)
    library().instrumented()
    library().instrumented()
    assert runs.value == 2


def test_a_call_silences_snippets_in_its_own_thread_only():
    rig, runs = Rig(), Counter()
    add_function(rig, "instrumented")

    @snippet
    def hook():
        runs.add()
        ug.target.instrumented()

    ctypes.c_void_p.in_dll(library(), "inner_hook").value = address = rig.load(hook)
    threads = [threading.Thread(target=Machine.make().run, args=(address, 20_000)) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert runs.value == 80_000


@pytest.mark.parametrize("has_vdso", [False, True])
def test_thread_id_and_clock(rig, has_vdso):
    if has_vdso and rig.is_live:
        function = ctypes.CDLL("linux-vdso.so.1")["__vdso_clock_gettime"]
        rig.symbols["__vdso_clock_gettime"] = TargetFunction(ctypes.cast(function, ctypes.c_void_p).value)

    @snippet
    def hook(call):
        call.args[0], call.args[1] = ug.thread_id(), ug.clock()

    before, changed, after = time.monotonic_ns(), rig.run(hook), time.monotonic_ns()
    assert before <= changed.pop("rsi") <= after
    assert changed == {"rdi": threading.get_native_id()}


def test_events_carry_numbers_strings_and_bytes(live):
    seen = []

    def record(*values):
        seen.append(values)

    @snippet
    def hook(call):
        text = call.args[0]
        ug.emit(record, "open", ug.string(text), ug.string(text, limit=2), ug.buffer(text, call.args[1]))
        ug.emit(record, -call.args[1], ug.cast("size_t", -call.args[1]), call.args[1] / 2, None)

    address = live.put_before_hole(b"caf\xc3\xa9\xff\0")
    assert [live.run(hook, address, 3), live.run(hook, address, 8), live.run(hook, 0, 0)] == [{}] * 3
    live.deliver()
    assert seen == [("open", "café\\xff", "ca", b"caf"), (-3, 2**64 - 3, 1.5, None)]
    assert reasons(hook) == {"bad address": 2}


def test_an_event_that_nobody_can_take_is_counted():
    @snippet
    def hook():
        ug.emit(print)

    assert Rig().run(hook) == {}
    assert reasons(hook) == {"no controller takes this thread's events": 1}


def test_snippets_call_snippets_with_any_kind_of_value(rig):
    hits = Array(4)

    @snippet
    def note(table, call, by=10):
        table[call.args[0]] += by

    @snippet
    def half(n):
        if n < 0:
            return 0
        return n / 2

    @snippet
    def hook(call):
        note(hits, call)
        note(hits, call, by=int(4 * (half(5) + half(-5))))

    assert rig.run(hook, 3) == {}
    assert list(hits) == [0, 0, 0, 20]


def test_an_unsigned_local_that_may_go_negative_is_signed(rig):
    @snippet
    def hook(call):
        left = call.args[0]
        while left >= 0:
            left -= 2
        call.args[1] = left

    signature = Signature(None, (("size", UNSIGNED), ("out", SIGNED)))
    assert rig.run(hook, 5, signature=signature) == {"rsi": -1}


def test_python_variables_are_read_at_insertion(rig):
    @snippet
    def hook(call):
        call.args[0] = settings["base"] + 2**4

    settings = {"base": 1}
    first = rig.load(hook)
    settings["base"] = 2
    assert [Machine.make().run(first), rig.run(hook)] == [{"rdi": 17}, {"rdi": 18}]


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("size > 4096", True),
        (" size > 4096 and node.weight == 8", False),
        ("node.name == 'root' and level < 0", True),
        ("arg1 == args[1] == registers.rsi and node != NULL", True),
        ("memory.i32[node + 8] != 7", False),
        ("node.next.weight", False),
    ],
)
def test_a_condition_from_text(live, expression, expected):
    live.symbols["level"] = TargetVariable(live.put(struct.pack("i", -3)), 4)
    signature = Signature(None, (("node", Pointer(NODE)), ("size", UNSIGNED)))
    machine = Machine.make(live.put(node(weight=7, name=b"root")), 5000)
    assert stops(live, stop_if(expression), machine, signature=signature) == expected
