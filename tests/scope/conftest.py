"""Runs scope on real programs, against servers that each test starts on loopback."""

import json
import socket
import subprocess
import time

import pytest

PAGE_SIZE, LARGE_SIZE = 1234, 3_000_000
NGINX = """
daemon off; {processes}; pid {root}/nginx.pid; error_log stderr; events {{}}
http {{
    access_log off; sendfile on; ssl_certificate {certificate}; ssl_certificate_key {key};
    client_body_temp_path {root}/t; proxy_temp_path {root}/t; fastcgi_temp_path {root}/t;
    uwsgi_temp_path {root}/t; scgi_temp_path {root}/t;
    server {{
        listen 127.0.0.1:{http}; listen 127.0.0.1:{https} ssl http2; listen 127.0.0.1:{h2c} http2;
        root {root}/site;
        location = /chunks {{ ssi on; default_type text/html; }}
        location = /post {{ add_header Set-Cookie id=SECRET2; return 201 made; }}
    }}
}}"""


class Scoped:
    def __init__(self, result, path):
        self.result = result
        self.text = path.read_text()
        self.records = list(map(json.loads, self.text.splitlines()))

    def bodies(self, source):
        return [
            it["body"] for it in self.records if it.get("type") == "evt" and it["body"]["source"] == source
        ]

    def values(self, source, *fields, **wanted):
        """Those fields of each event whose data has the wanted values."""
        found = (it["data"] for it in self.bodies(source) if wanted.items() <= it["data"].items())
        return [tuple(map(data.get, fields)) if len(fields) > 1 else data.get(fields[0]) for data in found]

    def metric(self, name):
        metrics = (it["body"] for it in self.records if it.get("type") == "metric")
        return [it["_value"] for it in metrics if it["_metric"] == name]

    def responses(self):
        return self.values("http.resp", "http_target", "http_status_code", "http_response_content_length")


@pytest.fixture
def scope(cli, tmp_path):
    def run(*command, via="patch", options=(), status=0, **more):
        result = cli("scope", "-o", "events.json", "--via", via, *options, "--", *command, **more)
        assert result.returncode == status, result.stderr
        assert "underglass:" not in result.stderr
        return Scoped(result, tmp_path / "events.json")

    return run


@pytest.fixture
def read_events():
    return lambda path: Scoped(None, path)


@pytest.fixture(scope="session")
def wait_until():
    def wait(condition):
        deadline = time.monotonic() + 100
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.02)

    return wait


@pytest.fixture(scope="session")
def certificate(tmp_path_factory, need):
    folder = tmp_path_factory.mktemp("tls")
    paths = folder / "certificate.pem", folder / "key.pem"
    options = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost"
    command = [need("openssl"), *options.split(), "-out", paths[0], "-keyout", paths[1]]
    subprocess.run(command, check=True, capture_output=True)
    return paths


class Site:
    """nginx's configuration. The ports stay bound, so that no other server can be reached by mistake."""

    def __init__(self, root, certificate, nginx, wait_until):
        self._holders = {name: socket.socket() for name in ("http", "https", "h2c")}
        for holder in self._holders.values():
            holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            holder.bind(("127.0.0.1", 0))
        self.ports = {name: holder.getsockname()[1] for name, holder in self._holders.items()}
        (root / "site").mkdir()
        for name, size in {"page": PAGE_SIZE, "large": LARGE_SIZE, "chunks": 70_000}.items():
            (root / "site" / name).write_bytes(b"x" * size)
        processes = "worker_processes 2; user root"  # which a master that is not root passes over
        settings = {"root": root, "certificate": certificate[0], "key": certificate[1], **self.ports}
        (root / "nginx.conf").write_text(NGINX.format(processes=processes, **settings))
        self.command = [nginx, "-e", "stderr", "-c", root / "nginx.conf"]
        self.root = root
        self._wait_until = wait_until

    def url(self, kind, path):
        return f"{'https' if kind == 'https' else 'http'}://127.0.0.1:{self.ports[kind]}{path}"

    def await_start(self):
        pid_file = self.root / "nginx.pid"
        self._wait_until(lambda: pid_file.exists() and pid_file.read_text())
        return int(pid_file.read_text())

    def close(self):
        for holder in self._holders.values():
            holder.close()


@pytest.fixture
def site(tmp_path, certificate, need, wait_until, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    site = Site(tmp_path, certificate, need("nginx"), wait_until)
    yield site
    site.close()


@pytest.fixture
def nginx(site):
    """The site, being served."""
    with subprocess.Popen(site.command) as server:
        try:
            site.await_start()
            yield site
        finally:
            server.terminate()
