import gc
import re
import shutil
import socket
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest import mock

import pytest
from helpers import cli, small

from tutelage import open_curriculum
from tutelage.pipeline.execution import machine

LONGEST_FILES = {"test_resume.py", "test_docs.py", "test_gpu.py", "test_cluster.py"}


def pytest_collection_modifyitems(items):
    """The long tests start first, so that no core waits for one at the end."""
    items.sort(key=lambda item: item.path.name not in LONGEST_FILES)


def pytest_collection_finish():
    """Else every full garbage collection would walk all that the tests have imported."""
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def no_waiting_for_the_disk():
    """No test cuts the power, and they write many thousands of small files."""
    with mock.patch("os.fsync", lambda descriptor: None):
        yield


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    monkeypatch.setenv("TUTELAGE_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("TUTELAGE_ROOT", raising=False)
    monkeypatch.chdir(tmp_path)
    # On one core no cluster starts. Tests of clusters ask for more.
    monkeypatch.setattr(machine, "cores", lambda: 1)


@pytest.fixture(scope="session")
def shared_root(tmp_path_factory):
    """Three Catch teachers and their curriculum. Tests that write take `root`, a copy."""
    root = tmp_path_factory.mktemp("shared") / "runs"
    cli("record", "--teachers", 3, *small(root))
    cli("score", *small(root))
    return root


@pytest.fixture
def root(shared_root, tmp_path):
    return Path(shutil.copytree(shared_root, tmp_path / "runs"))


@pytest.fixture(scope="session")
def curriculum(shared_root):
    return open_curriculum(next(shared_root.glob("*/curricula/teachers-*")))


@pytest.fixture(scope="session")
def s3_server():
    # Imported here, so that the GPU tests start on a machine with only the runtime dependencies.
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", "http://{}:{}".format(*server.get_host_and_port()))
        patch.setenv("AWS_ACCESS_KEY_ID", "test")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "test")
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        yield
    server.stop()


@pytest.fixture
def bucket(s3_server, tmp_path):
    import s3fs

    name = "".join(c for c in tmp_path.name.lower() if c.isalnum())
    s3fs.S3FileSystem().mkdir(name)
    return f"s3://{name}"


@pytest.fixture
def closed_port():
    """A loopback port that is ours and refuses connections."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


class Handler(SimpleHTTPRequestHandler):
    """Logs what it sends. It can serve ranges, and cut short the first transfer of each file."""

    def do_GET(self):
        path = Path(self.translate_path(self.path))
        server = self.server
        server.asked.append((self.path, self.headers.get("Authorization")))
        if not path.is_file():
            return self.send_error(404)
        data = path.read_bytes()
        wanted = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        ranged = wanted and server.ranges
        body = data[int(wanted[1]) : int(wanted[2]) + 1] if ranged else data
        broken = server.flaky and path.name not in dict(server.sent)
        server.sent.append((path.name, len(body)))
        self.send_response(206 if ranged else 200)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        return self.wfile.write(body[: len(body) // 2] if broken else body)

    def log_message(self, *words):
        pass


@pytest.fixture
def server(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        server.sent = []
        server.asked = []
        server.ranges = True
        server.flaky = False
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()
