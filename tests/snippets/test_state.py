import json
import mmap
import os
import random
import threading

import pytest
from hook_rig import IMAGE, Machine, Rig

from underglass.errors import SnippetError
from underglass.ir.operations import LOWEST
from underglass.snippets.source import snippet
from underglass.snippets.state import Array, Counter, HashMap, Histogram, Variable
from underglass.snippets.storage import Placement, Storage

THREADS, RUNS = 4, 250_000


def run_in_threads(hook):
    """The first argument is the thread's number."""
    rig, together, cores = Rig(), threading.Barrier(THREADS), sorted(os.sched_getaffinity(0))
    address = rig.load(hook)

    def work(number):
        os.sched_setaffinity(0, [cores[number % len(cores)]])  # else they may share one, and never race
        machine = Machine.make(number)
        together.wait()
        machine.run(address, RUNS)

    threads = [threading.Thread(target=work, args=(number,)) for number in range(THREADS)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert hook.abandoned == {}


def test_updates_are_exact_under_threads():
    count, real, peak, cells, sizes = Counter(), Variable(0.5), Variable(), Array(3, 10), Histogram()

    @snippet
    def hook(call):
        count.add(2)
        real.value += 0.25
        cells[call.args[0] % 2] -= 1
        cells[2] ^= 1 << call.args[0]
        peak.value = max(count.value, peak.value)
        sizes.add(call.args[0] - 1)

    run_in_threads(hook)
    total = THREADS * RUNS
    assert (count.value, peak.value, real.value) == (2 * total, 2 * total, 0.5 + total / 4)
    assert cells[:] == [10 - total // 2, 10 - total // 2, 10]
    assert sizes.buckets == dict.fromkeys([range(LOWEST, 0), range(1), range(1, 2), range(2, 4)], RUNS)
    assert (sizes.count, sizes.total) == (total, 2 * RUNS)


def test_a_thread_that_is_alone_counts_the_same():
    rig, count, sizes = Rig(), Counter(), Histogram()
    rig.memory[IMAGE.symbols["ug_snippet_alone"]] = 1

    @snippet
    def hook(call):
        count.add(call.args[0])
        sizes.add(call.args[0])

    assert Machine.make(5).run(rig.load(hook), times=3) == {}
    assert (count.value, sizes.buckets, sizes.total) == (15, {range(4, 8): 3}, 15)


def test_a_map_loses_nothing_while_threads_add_and_remove_the_same_keys():
    table, laps, removed = HashMap(16), Array(THREADS), Counter()

    @snippet
    def hook(call):
        laps[call.args[0]] += 1
        lap = laps[call.args[0]]
        table[lap % 7 * 4096] += 1
        removed.add(table.pop(lap * 3 % 7 * 4096, 0))

    run_in_threads(hook)
    assert removed.value + sum(table.values()) == THREADS * RUNS
    assert len(table) == len(table.copy())


def test_a_map_behaves_as_a_dict_of_limited_size():
    rig, table, model, choose = Rig(), HashMap(20), {}, random.Random(1)

    @snippet
    def hook(call):
        action, key, value = call.args[0], call.args[1], call.args[2]
        if action == 0:
            table[key] = value
        elif action == 1:
            table[key] -= value
        elif action == 2:
            del table[key]
        call.args[3], call.args[4], call.args[5] = table.get(key, -5), key in table, len(table)

    address, failures = rig.load(hook), 0
    keys = [0, -1, LOWEST, ~LOWEST, *(choose.getrandbits(47) for _ in range(30))]
    for _ in range(3000):
        action, key, value = choose.randrange(4), choose.choice(keys), choose.randrange(100)
        changed = Machine.make(action, key, value).run(address)
        if key not in model and (action == 2 or (action < 2 and len(model) == 20)):
            failures += 1
            assert changed == {}
            continue
        if action == 2:
            del model[key]
        elif action < 2:
            model[key] = model.get(key, 0) - value if action else value
        assert changed == {"rcx": model.get(key, -5), "r8": key in model, "r9": len(model)}
        assert table.get(key) == model.get(key)
    assert table == model
    assert sum(hook.abandoned.values()) == failures
    assert {each.split(": ")[-1] for each in hook.abandoned} == {"no such key", "the HashMap is full"}


def test_state_outlives_its_target_and_serves_the_next():
    limit, count = Variable(5), Counter()

    @snippet
    def hook():
        count.add(limit.value)

    first, second = Rig(), Rig(is_live=False)
    first.run(hook)
    limit.value = 100
    first.run(hook)
    with pytest.raises(SnippetError, match=r"`(count|limit)` is in use by another process"):
        second.run(hook)
    first.storage.release()
    second.run(hook)
    assert count.value == 205


def test_released_storage_can_be_unmapped():
    memory, cells = mmap.mmap(-1, 4096), Array(2, 7)
    storage = Storage(lambda size: (memoryview(memory)[:size], 0x1000))
    assert storage.place(cells) == 0x1000
    memory[8] = 9
    storage.release()
    memory.close()
    assert list(cells) == [7, 9]


def test_saved_state_is_read_back_without_the_objects():
    rig, calls, sizes, table, cells = (
        Rig(is_live=False),
        Counter(name="all"),
        Histogram(),
        HashMap(4),
        Array(2, 0.5),
    )

    @snippet
    def hook(call):
        calls.add()
        sizes.add(call.args[0])
        table[call.args[0]] = 6
        cells[1] *= 3

    rig.run(hook, 1000)
    placements = [Placement(*each) for each in json.loads(json.dumps(rig.storage.placements()))]
    saved = {each.name: each.restore(rig.get(each.address, each.size)) for each in placements}
    assert (saved["all"].value, saved["table"], list(saved["cells"])) == (1, {1000: 6}, [0.5, 1.5])
    assert str(saved["sizes"]) == "512 to 1,023  1  " + "#" * 40
