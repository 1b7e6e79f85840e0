"""nginx under wrk on loopback, alone and under `underglass scope` with every event written to a file.

python benchmarks/scope.py [--seconds 5] [--runs 3] [--via patch] [--folder DIR] [--new-connections] [--apart]
"""

import argparse
import os
import re
import resource
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from measuring import UNDERGLASS

CONFIGURATION = """
daemon off; user root; worker_processes 1; pid {root}/pid; events {{}}
http {{
    access_log {root}/access.log; sendfile on; tcp_nopush on;
    client_body_temp_path {root}/t; proxy_temp_path {root}/t; fastcgi_temp_path {root}/t;
    uwsgi_temp_path {root}/t; scgi_temp_path {root}/t;
    server {{ listen 127.0.0.1:{port}; root {root}; }}
}}"""


class Run(NamedTuple):
    rate: float  # requests a second
    worker: float  # microseconds of processor time for a request
    controller: float
    client: float


def processor_time(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def children_time() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def count(path: Path, word: bytes) -> int:
    with path.open("rb") as file:
        return sum(word in line for line in file)


def measure(root: Path, via: str | None, seconds: int, reconnects: bool, apart: bool) -> Run:
    with socket.socket() as holder:  # keeps the port ours
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        port = holder.getsockname()[1]
        (root / "nginx.conf").write_text(CONFIGURATION.format(root=root, port=port))
        (root / "page.html").write_bytes(b"x" * 1024)
        scope = [UNDERGLASS, "scope", "--via", via, "-o", root / "events", "--"] if via else []
        server = subprocess.Popen([*scope, "nginx", "-e", "stderr", "-c", root / "nginx.conf"])
        try:
            while not ((root / "pid").exists() and (master := (root / "pid").read_text().strip())):
                time.sleep(0.1)
            while not (worker := Path(f"/proc/{master}/task/{master}/children").read_text()):
                time.sleep(0.1)
            pids = int(worker), server.pid
            before = list(map(processor_time, pids))
            load = ["wrk", "-t1", "-c32", f"-d{seconds}s", f"http://127.0.0.1:{port}/page.html"]
            load += ["-H", "Connection: close"] * reconnects
            if apart:
                own, *others = sorted(os.sched_getaffinity(0))
                os.sched_setaffinity(int(worker), [own])
                for thread in os.listdir(f"/proc/{server.pid}/task"):
                    os.sched_setaffinity(int(thread), others)
                load[:0] = ["taskset", "-c", ",".join(map(str, others))]
            client = children_time()
            report = subprocess.run(load, capture_output=True, text=True, check=True).stdout
            used = [processor_time(pid) - start for pid, start in zip(pids, before, strict=True)]
            used.append(children_time() - client)
        finally:
            server.send_signal(signal.SIGQUIT)
            server.wait()
    served = count(root / "access.log", b'" 200 ')
    if via and (recorded := count(root / "events", b'"source":"http.resp"')) != served:
        sys.exit(f"nginx has logged {served} requests, and scope has recorded {recorded}")
    rate = float(re.search(r"Requests/sec:\s*([\d.]+)", report)[1])
    return Run(rate, *(1e6 * each / served for each in used))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=5)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--via", action="append")
    parser.add_argument("--folder", help="for the events and the log, which take some 100 MB a second")
    parser.add_argument("--new-connections", action="store_true", help="one for each request")
    parser.add_argument("--apart", action="store_true", help="keep wrk and underglass off nginx's core")
    options = parser.parse_args()
    runs = {via: [] for via in (None, *(options.via or ["patch"]))}
    for _ in range(options.runs):
        for via, results in runs.items():
            with tempfile.TemporaryDirectory(dir=options.folder) as root:
                results.append(
                    measure(Path(root), via, options.seconds, options.new_connections, options.apart)
                )
    medians = {via: Run(*map(statistics.median, zip(*each, strict=True))) for via, each in runs.items()}
    print("| | requests a second | loss | nginx's CPU for each | underglass's | wrk's |")
    print("|---" * 6 + "|")
    for via, (rate, *times) in medians.items():
        loss = 1 - rate / medians[None].rate
        print(f"| {via or 'alone'} | {rate:,.0f} | {loss:.1%} |", *(f"{each:.1f} µs |" for each in times))


if __name__ == "__main__":
    main()
