"""Small files for the tests of `underglass report`, in the shapes that the tools write."""

import json

CALLGRIND = """\
# callgrind format
version: 1
creator: callgrind-3.27.1
cmd: ./demo one
positions: line
events: Ir Dr
summary: 1000 30

ob=(1) /bin/demo
fl=(1) demo.c
fn=(1) main
3 100 10
cfn=(2) parse
calls=2 8
+1 600 20
cob=(2) /lib/libc.so.6
cfi=(2) write.c
cfn=(3) write
calls=1 20
+1 300

fn=(2)
8 400 20
fi=(3) inline.h
+22 200
fe=(1)

ob=(2)
fl=(2)
fn=(3)
20 300

totals: 1000 30
"""
CACHEGRIND = """\
desc: I1 cache: 32768 B, 64 B, 8-way associative
cmd: ./demo
events: Ir D1mr
fl=demo.c
fn=main
3 {main} 1
fn=parse
8 400 5
fl=inline.h
fn=parse
30 200
summary: {total} 6
"""
MASSIF = """\
desc: (none)
cmd: ./demo
time_unit: i
#-----------
snapshot=0
#-----------
time=100
mem_heap_B=300
mem_heap_extra_B=8
mem_stacks_B=0
heap_tree=detailed
n1: 300 (heap allocation functions) malloc/new/new[], --alloc-fns, etc.
 n0: 300 0x401111: start (demo.c:2)
#-----------
snapshot=1
#-----------
time=200
mem_heap_B={total}
mem_heap_extra_B=24
mem_stacks_B=0
heap_tree=peak
n3: {total} (heap allocation functions) malloc/new/new[], --alloc-fns, etc.
 n1: {grown} 0x{address:X}: grow (demo.c:8)
  n0: {grown} 0x401333: main (demo.c:4)
 n0: 300 0x401111: start (demo.c:2)
 n0: 4 in 2 places, all below massif's threshold (1.00%)
#-----------
snapshot=2
#-----------
time=300
mem_heap_B=0
mem_heap_extra_B=0
mem_stacks_B=0
heap_tree=empty
"""


def cachegrind(main=100):
    return CACHEGRIND.format(main=main, total=main + 600)


def massif(grown=1000, address=0x401222):
    return MASSIF.format(grown=grown, total=grown + 304, address=address)


def call_graph(own, calls):
    """From each function's own cost, and the cost of each (caller, callee)."""
    callees = {name: [] for name in own}
    for (caller, callee), cost in calls.items():
        callees[caller].append(f"cfn={callee}\ncalls=1 1\n1 {cost}\n")
    return "# callgrind format\nevents: Ir\n" + "".join(
        f"fn={name}\n1 {cost}\n{''.join(callees[name])}" for name, cost in own.items()
    )


def trace():
    def call(name, depth, start, **more):
        return {
            "type": "call",
            "name": name,
            "pid": 7,
            "tid": 7,
            "time": 1.8e9 + start,
            "depth": depth,
            **more,
        }

    records = [
        {"type": "trace", "version": 1},
        call("read", 1, 0.25, type="syscall", duration=0.125),
        call("fread", 0, 0, duration=0.5, arguments=["<b>"], result=1),
        call("exit", 0, 1, returned=False),
        {"type": "exit", "status": 0, "pid": 7, "tid": 7, "time": 1.8e9 + 2},
    ]
    return "".join(json.dumps(it) + "\n" for it in records)
