"""Hooks at random instructions, which come and go as the program runs, change nothing that it computes."""

import os
import random
import subprocess

import pytest

from underglass.patch.live import Library, LiveTarget
from underglass.patch.patcher import Point, When
from underglass.process.starting import Command
from underglass.process.supervisor import Supervisor
from underglass.x86.flow import Flow
from underglass.x86.trampoline import Hook

SOURCE = r"""
    #include <csignal>
    #include <cstdio>
    #include <map>
    #include <stdexcept>
    #include <string>
    #include <thread>
    #include <unistd.h>
    static volatile bool done;
    static long interpret(const unsigned char *code, long value) {
        static void *const steps[] = {&&add, &&mix, &&turn, &&stop};
        goto *steps[*code++];
        add: value += 77; goto *steps[*code++];
        mix: value ^= value >> 3; goto *steps[*code++];
        turn: value = value * 5 % 1000003; goto *steps[*code++];
        stop: return value;
    }
    __attribute__((noinline)) static long choose(long n) {
        switch (n % 9) {
            case 0: throw std::runtime_error(std::to_string(n));
            case 1: return n * 3; case 2: return n / 7; case 3: case 4: return n ^ 85;
            case 5: return choose(n + 1) + 1; case 6: return -n; case 7: return (long)(n * 1.5);
            default: return interpret((const unsigned char *)"\0\1\2\1\0\3", n);
        }
    }
    static long lap() {
        std::map<long, long> seen; long total = 0;
        for (long n = 0; n < 50; n++)
            try { seen[n % 13] += choose(n); } catch (const std::exception &error) { total += *error.what(); }
        for (auto [key, sum] : seen) total = total * 31 % 1000000007 + key * sum;
        return total;
    }
    int main() {
        long expected = lap();
        signal(SIGALRM, [](int) {}); ualarm(3000, 3000);
        auto work = [=] { do if (lap() != expected) abort(); while (usleep(50), !done); };
        std::thread first(work), second(work);
        getchar(); done = true; first.join(); second.join();
        printf("%ld", expected);
    }"""


def all_points(target):
    module = target.loader.modules[0]
    patcher = target.patchers[module]
    for address, symbols in module.file.functions.items():
        if symbols[0].size:
            routine, _ = patcher.locate(module.bias + address)
            for index, flow in enumerate(routine.flows):
                moments = [When.BEFORE, When.ARRIVAL] + [When.AFTER] * (flow <= Flow.BRANCH)
                for when in moments + [When.TAKEN] * (flow == Flow.BRANCH):
                    yield Point(module.bias + routine.starts[index], when)


@pytest.mark.filterwarnings("ignore:.*slow trap")
@pytest.mark.parametrize(
    ("compiler", "flags"),
    [("c++", "-O2"), ("c++", "-Os -fno-pie -no-pie"), ("c++", "-O0"), ("clang++", "-O3")],
)
def test_hooks_come_and_go(compile_cpp, tmp_path, compiler, flags):
    program = compile_cpp(SOURCE, f"-std=c++17 -pthread {flags}", compiler=compiler)
    expected = subprocess.run([program], input="", capture_output=True, text=True).stdout
    reading, writing = os.pipe()
    with open(tmp_path / "output", "w") as output:
        command = Command([str(program)], streams=(reading, output.fileno(), 2))
        supervisor = Supervisor(command, lambda *arguments: LiveTarget(*arguments, Library()))
    target, chance, hooked = supervisor.targets[0], random.Random(flags), []

    def set_up():
        supervisor.hold(target)
        counter, code = target.share(8), target.reserve_code(32, target.loader.modules[0])
        # pushfq; push rax; mov rax,counter; lock inc qword [rax]; pop rax; popfq; ret
        address = counter.address.to_bytes(8, "little")
        target.write_code(code, bytes.fromhex("9c 50 48b8") + address + bytes.fromhex("f048ff00 58 9d c3"))
        target.held = False
        return counter.memory.cast("Q"), Hook(code), list(all_points(target))

    def change():
        supervisor.hold(target)
        patcher = target.patchers[target.loader.modules[0]]
        dropped = [hooked.pop(0) for _ in range(len(hooked) // 5)] if chance.random() < 0.5 else []
        added = chance.sample(points, 25)
        hooked.extend(added)
        patcher.commit(patcher.prepare(dict.fromkeys(dropped, ()) | dict.fromkeys(added, (hook,))))
        target.held = False

    try:
        count, hook, points = supervisor.call(set_up)
        for _ in range(100):
            supervisor.call(change)
            supervisor.finished.wait(0.003)
    finally:
        os.close(reading)
        os.close(writing)
        assert supervisor.finished.wait(60)
    assert (supervisor.failure, supervisor.status, (tmp_path / "output").read_text()) == (None, 0, expected)
    assert count[0] > 100
