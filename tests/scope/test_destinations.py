"""Every receiver is one that the test has bound on loopback."""

import json
import re
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import (
    ExportLogsServiceRequest,
    ExportLogsServiceResponse,
)
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest

from underglass import UnderglassWarning
from underglass.tools.scope import destinations
from underglass.tools.scope.destinations import Destination
from underglass.tools.scope.metrics import Metric

COMMAND = "dd", "if=/dev/zero", "of=made", "bs=777", "count=1", "status=none"


@pytest.fixture
def bound():
    """Connections to it are refused until it listens."""
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        yield server


def address(server):
    return "{}:{}".format(*server.getsockname())


def receive(server):
    with server.accept()[0] as link, link.makefile() as stream:
        return stream.read()


def test_sockets_get_what_the_file_does(scope, bound):
    with socket.socket(socket.AF_UNIX) as local, ThreadPoolExecutor() as pool:
        local.bind("")
        for server in (bound, local):
            server.listen()
            server.settimeout(100)
        received = pool.map(receive, (bound, local))
        options = ["-o", f"tcp://{address(bound)}", "-o", f"unix://@{local.getsockname()[1:].decode()}"]
        run = scope(*COMMAND, options=options)
        assert list(received) == [run.text] * 2


def test_a_dead_destination_costs_the_program_nothing_and_is_counted(cli, bound, tmp_path):
    result = cli("scope", "-o", f"tcp://{address(bound)}", "-o", "events", "--", *COMMAND)
    count = (tmp_path / "events").read_text().count("\n")
    assert (result.returncode, (tmp_path / "made").stat().st_size) == (0, 777)
    assert f"{count} events and metrics were dropped: Connection refused" in result.stderr


def test_the_queue_for_a_receiver_that_never_reads_is_bounded(bound, monkeypatch):
    monkeypatch.setattr(destinations, "QUEUE_SIZE", 1 << 20)
    monkeypatch.setattr(destinations, "PATIENCE", 0.1)
    bound.listen()
    destination = Destination(f"tcp://{address(bound)}")
    for _ in range(1000):
        destination.put(b"x" * 99_999 + b"\n")
    assert destination.dropped > 500
    with pytest.warns(UnderglassWarning, match="were dropped: it was too slow"):
        destination.close(time.monotonic())


def test_a_connection_is_tried_again(bound):
    destination = Destination(f"tcp://{address(bound)}")
    destination.put(b"first\n")
    bound.listen()
    for line, following in (b"first\n", b"second\n"), (b"second\n", b""):
        with bound.accept()[0] as link:
            assert link.recv(100) == line
        if following:
            destination.put(following)
    destination.close(time.monotonic())
    assert destination.dropped == 0


def test_a_receiver_that_only_reads(bound):
    bound.listen()
    destination = Destination(f"tcp://{address(bound)}")
    destination.put(b"first\n")
    with bound.accept()[0] as link:
        link.shutdown(socket.SHUT_WR)
        assert link.recv(100) == b"first\n"
        destination.put(b"second\n")
        assert link.recv(100) == b"second\n"
    destination.close(time.monotonic())
    assert destination.dropped == 0


def test_a_stalled_receiver_holds_nothing_up_and_then_learns_what_it_lost(bound, started):
    bound.listen()
    script = """if 1:
        import os
        for _ in range(30_000): os.path.exists("/absent" * 300)
        print("done", flush=True); input()"""
    options = "--period", "0.05", "-o", f"tcp://{address(bound)}"
    watcher = started(
        Path(sys.executable).parent / "underglass",
        "scope",
        *options,
        "--",
        sys.executable,
        "-S",
        "-c",
        script,
    )
    assert watcher.stdout.readline() == "done\n"
    received = dropped = 0
    with bound.accept()[0] as link, link.makefile() as stream:
        for line in stream:
            body = json.loads(line).get("body", {})
            received += body.get("data", {}).get("file", "").startswith("/absent")
            if body.get("_metric") == "scope.dropped":
                if not dropped:
                    print(file=watcher.stdin, flush=True)
                dropped += body["_value"]
    assert 0 < received < 30_000 <= received + dropped


def test_statsd_packets_that_nobody_takes_are_counted(monkeypatch):
    monkeypatch.setattr(destinations, "PATIENCE", 0.5)
    with socket.socket(type=socket.SOCK_DGRAM) as holder:
        holder.bind(("127.0.0.1", 0))
        holder.connect(holder.getsockname())  # so it keeps the port, and takes nothing from others
        destination = Destination(f"statsd://{address(holder)}")
        destination.put(Metric("fs.read", "counter", 1, "byte").line(0, 1, '"pid":1').encode())
        with pytest.warns(UnderglassWarning, match="1 events and metrics were dropped"):
            destination.close(time.monotonic())


def test_standard_output(cli):
    result = cli("scope", "-o", "file://stdout", "--", *COMMAND)
    assert json.loads(result.stdout.splitlines()[-1])["body"]["source"] == "proc.end"


def test_the_statsd_server_adds_the_metrics_up(scope, need, started, tmp_path):
    (tmp_path / "backend.js").write_text("""exports.init = (time, settings, events) => {
        events.on("flush", (time, metrics) => console.log("counters " + JSON.stringify(metrics.counters)));
        return true;
    }""")
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    settings = {"address": "127.0.0.1", "port": port, "mgmt_address": "127.0.0.1", "mgmt_port": "0"}
    settings |= {"backends": [str(tmp_path / "backend.js")], "flushInterval": 100, "deleteIdleStats": True}
    (tmp_path / "settings").write_text(json.dumps(settings))
    server = started(need("statsd"), tmp_path / "settings")
    flushes = (json.loads(line[9:]) for line in server.stdout if line.startswith("counters "))
    next(flushes)
    scope(*COMMAND, options=["-o", f"statsd://127.0.0.1:{port}"])
    for counters in flushes:
        assert not counters.get("statsd.bad_lines_seen")
        if written := [count for name, count in counters.items() if name.startswith("fs.write")]:
            break
    assert written == [777]


def test_statsd_lines_have_appscopes_form(scope):
    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind(("127.0.0.1", 0))
        scope(*COMMAND, options=["-o", f"statsd://{address(server)}"])
        assert re.search(rb"(?m)^fs\.write:777\|c\|#unit:byte,proc:dd,pid:\d+,host:\S+$", server.recv(512))


@pytest.fixture
def collector():
    """An OTLP receiver, which answers with its `statuses` and then with 200."""
    kinds = {"/v1/logs": ExportLogsServiceRequest, "/v1/metrics": ExportMetricsServiceRequest}

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            assert self.headers["Content-Type"] == "application/x-protobuf"
            request = kinds[self.path].FromString(self.rfile.read(int(self.headers["Content-Length"])))
            status = server.statuses.pop() if server.statuses else 200
            server.received[self.path] += [request] * (status == 200)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(server.answers.pop() if server.answers else b"")

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.received, server.statuses, server.answers = {path: [] for path in kinds}, [], []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_otlp_gets_every_event_and_metric_once(scope, collector):
    collector.statuses += [503]
    run = scope(*COMMAND, options=["-o", f"otlp://{address(collector.socket)}"])
    groups = [each for request in collector.received["/v1/logs"] for each in request.resource_logs]
    logs = [record for each in groups for record in each.scope_logs[0].log_records]
    assert [it.event_name for it in logs] == [it["body"]["source"] for it in run.records if "id" in it]
    assert {it.key: it.value.string_value for it in groups[0].resource.attributes}["service.name"] == "dd"
    assert 777 in [
        it.value.int_value for log in logs for it in log.attributes if it.key == "file_write_bytes"
    ]
    groups = [each for request in collector.received["/v1/metrics"] for each in request.resource_metrics]
    metrics = [it for each in groups for it in each.scope_metrics[0].metrics if it.name == "fs.write"]
    assert [(it.unit, it.sum.data_points[0].as_double) for it in metrics] == [("By", 777)]
    assert (
        0 < metrics[0].sum.data_points[0].start_time_unix_nano < metrics[0].sum.data_points[0].time_unix_nano
    )


def test_what_a_collector_refuses_is_counted(cli, collector):
    collector.statuses += [400]
    result = cli("scope", "-o", f"otlp://{address(collector.socket)}", "--", *COMMAND)
    assert "were dropped: it answered with status 400" in result.stderr


def test_so_is_what_it_rejects_of_a_request(cli, collector):
    answer = ExportLogsServiceResponse(
        partial_success={"rejected_log_records": 2, "error_message": "too old"}
    )
    collector.answers.append(answer.SerializeToString())
    result = cli("scope", "-o", f"otlp://{address(collector.socket)}", "--", *COMMAND)
    assert "2 events and metrics were dropped: it answered 'too old'" in result.stderr
