"""Sockets, DNS and HTTP, between real clients and servers on loopback."""

import os
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from dnslib import RR, A, DNSRecord

from underglass.linux import proc

UNDERGLASS = Path(sys.executable).parent / "underglass"
every_mechanism = pytest.mark.parametrize("via", ["preload", "got", "patch"])
PATHS = ("/page", "/large", "/chunks")
RESPONSES = [("/page", 200, 1234), ("/large", 200, 3_000_000), ("/chunks", 200, 70_000)]
VERSIONS = {
    "http": ("--http1.1", "http", "1.1"),
    "https": ("--http1.1", "https", "1.1"),
    "h2": ("--http2", "https", "2.0"),
}


def curl(site, version, *paths):
    option, scheme, _ = VERSIONS[version]
    return ["curl", "-sk", option, *(it for path in paths for it in ("-o/dev/null", site.url(scheme, path)))]


@every_mechanism
@pytest.mark.parametrize("version", VERSIONS)
def test_curl(scope, nginx, need, version, via):
    need("curl")
    run = scope(*curl(nginx, version, *PATHS), via=via)
    _, scheme, flavor = VERSIONS[version]
    port = nginx.ports[scheme]
    assert run.responses() == RESPONSES
    fields = ("http_method", "http_scheme", "http_flavor", "http_host", "net_peer_port")
    assert run.values("http.req", *fields) == [("GET", scheme, flavor, f"127.0.0.1:{port}", port)] * 3
    assert run.values("net.close", "net_transport", net_peer_port=port) == ["IP.TCP"]
    assert all(0 < it < 100_000 for it in run.values("http.resp", "http_client_duration"))


def test_a_connections_bytes_are_those_that_curl_counts(scope, nginx):
    run = scope(*curl(nginx, "http", "/page"), "-w", "%{size_request} %{size_header} %{size_download}")
    sent, head, body = map(int, run.result.stdout.split())
    assert run.values("net.close", "net_bytes_sent", "net_bytes_recv", net_protocol="http") == [
        (sent, head + body)
    ]


@every_mechanism
def test_wget_through_gnutls(scope, nginx, need, via):
    urls = (nginx.url("https", path) for path in (*PATHS, "/absent"))
    run = scope(need("wget"), "-q", "--no-check-certificate", "-O/dev/null", *urls, via=via, status=8)
    assert run.responses()[:3] == RESPONSES
    assert run.values("http.resp", "http_status_code", "http_status_text")[3] == (404, "Not Found")


@every_mechanism
def test_python_with_head_a_chunked_upload_and_a_name(scope, nginx, via):
    script = f"""if 1:
        import http.client, socket, ssl
        socket.getaddrinfo("localhost", 1, socket.AF_INET)
        context = ssl._create_unverified_context()
        link = http.client.HTTPSConnection("127.0.0.1", {nginx.ports["https"]}, context=context)
        for request in ("HEAD", "/large"), ("POST", "/post", iter([b"ab", b"cde"])), ("GET", "/page"):
            link.request(*request)
            link.getresponse().read()"""
    run = scope(sys.executable, "-S", "-c", script, via=via)
    assert run.responses() == [("/large", 200, 0), ("/post", 201, 4), ("/page", 200, 1234)]
    assert run.values("http.resp", "http_request_content_length") == [0, 5, 0]
    assert run.values("dns.resp", "domain", "addrs") == [("localhost", ["127.0.0.1"])]


def test_tls_on_memory_buffers_finds_its_socket(scope, nginx):
    script = f"""if 1:
        import asyncio, ssl
        async def get(path, reader, writer):
            writer.write(b"GET %b HTTP/1.0\\r\\n\\r\\n" % path.encode())
            await reader.read()
            print(path, writer.get_extra_info("sockname")[1])
        async def main():
            context, port = ssl._create_unverified_context(), {nginx.ports["https"]}
            opening = (asyncio.open_connection("127.0.0.1", port, ssl=context) for _ in range(3))
            links = await asyncio.gather(*opening)
            await asyncio.gather(*(get(path, *link) for path, link in zip({PATHS}, links)))
        asyncio.run(main())"""
    run = scope(sys.executable, "-S", "-c", script)
    assert sorted(run.responses()) == sorted(RESPONSES)
    ports = {f"{path} {port}" for path, port in run.values("http.resp", "http_target", "net_host_port")}
    assert ports == set(run.result.stdout.splitlines())


@every_mechanism
def test_node_with_its_own_openssl_and_its_own_way_to_close(scope, nginx, need, via):
    script = f"""require("https").get("{nginx.url("https", "/page")}",
        {{rejectUnauthorized: false, agent: false}},
        (answer) => answer.resume().socket.on("close", () => require("fs").existsSync("afterwards")))"""
    run = scope(need("node"), "-e", script, via=via)
    is_shared = b"libssl" in subprocess.run(["ldd", need("node")], capture_output=True).stdout  # as in Debian
    assert run.responses() == [RESPONSES[0]] * (via == "patch" or is_shared)
    assert run.text.index('"source":"net.close"') < run.text.index('"file":"afterwards"')


def test_an_upload_that_offers_an_upgrade(scope, nginx):
    run = scope("curl", "-so/dev/null", "--http2", "-d", "abc", nginx.url("http", "/post"))
    assert run.values("http.resp", "http_status_code", "http_request_content_length") == [(201, 3)]


@every_mechanism
def test_refused_connections_name_their_peer(scope, cli, site, via):
    port = site.ports["http"]
    script = f"""if 1:
        import socket
        for timeout in None, 100:
            link = socket.socket(); link.settimeout(timeout); link.connect_ex(("127.0.0.1", {port}))"""
    run = scope(sys.executable, "-S", "-c", script, via=via)
    assert run.values("net.error", "error", net_peer_port=port) == ["ECONNREFUSED"] * 2
    assert (
        f"2  IP.TCP 127.0.0.1:{port}: ECONNREFUSED"
        in cli("scope", "--via", via, "--", sys.executable, "-S", "-c", script).stderr
    )


def test_attaching_to_a_server_takes_in_its_workers(nginx, started, tmp_path, wait_until, read_events):
    master, events = nginx.await_start(), tmp_path / "events"
    wait_until(lambda: len(proc.children(master)) == 2)
    watcher = started(UNDERGLASS, "scope", "--bodies", "5", "-o", events, "-p", master)
    wait_until(lambda: events.exists() and events.read_text().count('"source":"proc.start"') == 3)
    for version in "http", "https":
        subprocess.run(curl(nginx, version, "/page"), check=True)
    wait_until(lambda: events.read_text().count('"source":"http.resp"') == 2)
    watcher.send_signal(signal.SIGINT)
    assert watcher.wait() == 0
    run = read_events(events)
    assert run.responses() == [RESPONSES[0]] * 2
    assert run.values("http.resp", "http_response_body") == ["", "xxxxx"]  # the first went by sendfile
    assert {it["proc"] for it in run.bodies("proc.start")} == {"nginx"}
    assert {proc.fields(pid)["TracerPid"] for pid in proc.children(master)} == {"0"}
    subprocess.run(curl(nginx, "https", "/page"), check=True)


@every_mechanism
def test_nginx_as_the_server(site, started, tmp_path, read_events, via):
    command = [UNDERGLASS, "scope", "--via", via, "-o", tmp_path / "events"]
    watcher = started(*command, "--", *site.command)
    master = site.await_start()
    try:
        for version in VERSIONS:
            subprocess.run(curl(site, version, *PATHS), check=True)
        subprocess.run(
            ["curl", "-so/dev/null", "--http2-prior-knowledge", site.url("h2c", "/large")], check=True
        )
    finally:
        os.kill(master, signal.SIGQUIT)
    assert watcher.wait() == 0
    run = read_events(tmp_path / "events")
    assert run.responses() == [*RESPONSES * 3, RESPONSES[1]]
    assert run.values("http.req", "http_flavor") == ["1.1"] * 6 + ["2.0"] * 4
    assert None not in run.values("http.resp", "http_server_duration")
    assert run.values("fs.close", "file_read_bytes", file=f"{tmp_path}/site/large") == [3_000_000] * 4
    assert (sum(run.metric("http.req")), run.values("net.open", "net_accepted").count(True)) == (10, 4)


def test_go(scope, need, tmp_path):
    (tmp_path / "main.go").write_text("""package main
        import ("io"; "net"; "net/http"; "os"; "sync")
        func main() {
            os.WriteFile("made", make([]byte, 5000), 0600)
            listener, _ := net.Listen("tcp", "127.0.0.1:0")
            go http.Serve(listener, http.FileServer(http.Dir(".")))
            var group sync.WaitGroup
            for n := 0; n < 4; n++ {
                group.Add(1)
                go func() {
                    for n := 0; n < 50; n++ {
                        response, _ := http.Get("http://" + listener.Addr().String() + "/made")
                        io.Copy(io.Discard, response.Body)
                        response.Body.Close()
                    }
                    group.Done()
                }()
            }
            group.Wait()
        }""")
    environment = {**os.environ, "CGO_ENABLED": "0", "GOCACHE": os.path.expanduser("~/.cache/go-build")}
    subprocess.run([need("go"), "build", "-ldflags=-s", "main.go"], cwd=tmp_path, env=environment, check=True)
    run = scope("./main")
    assert run.values("fs.close", "file_write_bytes", file="made")[0] == 5000
    responses = run.values("http.resp", "http_target", "http_response_content_length", "http_client_duration")
    assert [it[:2] for it in responses if it[2] is not None] == [("/made", 5000)] * 200
    assert len(run.bodies("http.req")) == 400


@pytest.mark.parametrize("version", ["http", "h2"])
def test_credentials_and_bodies_stay_out_unless_asked_for(scope, nginx, tmp_path, version):
    (tmp_path / "body").write_text("SECRET3")
    command = [*curl(nginx, version, "/post"), "-H", "Authorization: SECRET1", "-H", "X-Mood: calm"]
    command += ["--data-binary", "@body"]
    assert "SECRET" not in scope(*command).text
    run = scope(*command, options=["--headers"])
    assert "SECRET" not in run.text
    assert run.values("http.req", "http_headers")[0]["x-mood"] == "calm"
    run = scope(*command, options=["--credentials", "--bodies", "3"])
    assert run.values("http.req", "http_headers")[0]["authorization"] == "SECRET1"
    assert run.values("http.resp", "http_headers")[0]["set-cookie"] == "id=SECRET2"
    assert run.values("http.resp", "http_response_body") == ["mad"]


@every_mechanism
def test_questions_to_a_resolver_of_our_own(scope, via):
    def answer():
        question, sender = resolver.recvfrom(512)
        reply = DNSRecord.parse(question).reply()
        reply.add_answer(RR("name.test", rdata=A("127.0.0.7")))
        resolver.sendto(reply.pack(), sender)

    with socket.socket(type=socket.SOCK_DGRAM) as resolver:
        resolver.bind(("127.0.0.1", 0))
        threading.Thread(target=answer, daemon=True).start()
        question, address = bytes(DNSRecord.question("name.test").pack()), resolver.getsockname()
        script = f"import socket; s = socket.socket(type=2); s.sendto({question}, {address}); s.recv(512)"
        run = scope(sys.executable, "-S", "-c", script, via=via)
    assert run.values("dns.req", "domain") == ["name.test"]
    assert run.values("dns.resp", "domain", "addrs") == [("name.test", ["127.0.0.7"])]
    fields = "net_transport", "net_peer_port", "net_bytes_sent"
    assert run.values("net.close", *fields) == [("IP.UDP", address[1], len(question))]


def test_bytes_that_only_look_like_http(scope):
    script = r"""if 1:
        import socket
        preface = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
        for first in b"GET \xff\0 lost", preface + b"\0\0\3\1\4\0\0\0\1\xff\xff\xff":
            ours, theirs = socket.socketpair()
            for data in first, b'GET /"\\ HTTP/1.1\r\nUser-Agent: \xff"\r\n\r\n':
                ours.send(data)
            theirs.send(b"HTTP/1.1 200 \xfe\r\nContent-Length: 0\r\n\r\n")
            while not ours.recv(1) == b"0":
                pass
            ours.recv(100)"""
    run = scope(sys.executable, "-S", "-c", script)
    assert run.values("http.req", "http_target", "http_user_agent") == [('/"\\', '\\xff"')] * 2
    assert set(run.values("net.open", "net_transport")) == {"Unix.TCP"}
