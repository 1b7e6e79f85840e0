"""What a snippet costs in a live process, beside gdb's conditional breakpoint.

    python benchmarks/snippets.py

The program times its own loop of calls. A cost is the best of five runs, less the best with no snippet.
Ours is CPU time, as all the work is in the program. gdb's is wall time, as its work is outside.
"""

import os
import shutil
import statistics
import subprocess
import tempfile
import time

from measuring import compile_c

import underglass as ug

SOURCE = """
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
static long calls;
__attribute__((noipa)) long step(long n) { return 3 * n + 1; }
static double now(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}
static void *run(void *unused) {
    for (long n = 0; n != calls; n++)
        step(n);
    return unused;
}
int main(int count, char **words) {
    pthread_t others[64];
    int threads = atoi(words[2]);
    calls = atol(words[1]);
    clockid_t clock = atoi(words[3]);
    double start = now(clock);
    for (int n = 1; n < threads; n++)
        pthread_create(&others[n], NULL, run, NULL);
    run(NULL);
    for (int n = 1; n < threads; n++)
        pthread_join(others[n], NULL);
    printf("each %f\\n", (now(clock) - start) / calls / threads);
}
"""
CALLS, GDB_CALLS, RUNS, ROUNDS = 50_000_000, 10_000, 5, 200
CPU_TIME, WALL_TIME = str(time.CLOCK_PROCESS_CPUTIME_ID), str(time.CLOCK_MONOTONIC)
CORES = min(len(os.sched_getaffinity(0)), 4)
count = ug.Counter()


@ug.snippet
def false_condition(call):
    if call.args[0] < 0:
        ug.stop()


@ug.snippet
def counter():
    count.add(1)


def each_call(output):
    return float(output.partition("each ")[2].split()[0])


def best(program, threads, snippet=None):
    times = []
    for _ in range(RUNS):
        before = count.value
        with tempfile.TemporaryFile("w+") as output:
            with ug.launch([program, str(CALLS), str(threads), CPU_TIME], stdout=output) as process:
                if snippet:
                    process.function("step").entry.insert(snippet)
                assert process.wait() == ug.Exited(0)
            output.seek(0)
            times.append(each_call(output.read()))
        assert count.value - before == (CALLS * threads if snippet is counter else 0)
    return min(times)


def best_in_gdb(program):
    command = ["gdb", "-nx", "-batch", "-ex", "break step if n < 0", "-ex", "run"]
    command += ["--args", program, str(GDB_CALLS), "1", WALL_TIME]
    runs = (subprocess.run(command, check=True, capture_output=True, text=True) for _ in range(RUNS))
    return min(each_call(run.stdout) for run in runs)


def round_milliseconds(program, threads):
    with ug.launch([program, "-1", str(threads), CPU_TIME]) as process:
        entry, times = process.function("step").entry, []
        process.resume()
        while len(process.threads) < threads:
            time.sleep(0.001)
        for _ in range(ROUNDS):
            start = time.perf_counter()
            entry.insert(counter).remove()
            times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times)


def main():
    with tempfile.TemporaryDirectory() as folder:
        program = os.path.join(folder, "loop")
        compile_c(SOURCE, program, "-O2", "-g", "-pthread")
        bare = best(program, 1)
        ours = best(program, 1, false_condition) - bare
        print(f"false condition: {ours:.1f} ns")
        if shutil.which("gdb"):
            theirs = best_in_gdb(program) - bare
            print(f"false condition in gdb: {theirs:,.0f} ns, {theirs / ours:,.0f} times as much")
        else:
            print("gdb is not installed, so there is no comparison")
        print(f"entry counter, 1 thread: {best(program, 1, counter) - bare:.1f} ns")
        threads = max(CORES, 2)
        shared = best(program, threads, counter) - best(program, threads)
        print(f"entry counter, {threads} threads at once: {shared:.1f} ns")
        for threads in (1, 4):
            taken = round_milliseconds(program, threads)
            print(f"insert and remove under {threads} spinning thread(s): {taken:.1f} ms, median")


if __name__ == "__main__":
    main()
