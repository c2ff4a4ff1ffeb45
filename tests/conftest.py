import shutil
import socket
from pathlib import Path

import pytest
from helpers import cli, small
from moto.server import ThreadedMotoServer

from tutelage import open_curriculum


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    monkeypatch.setenv("TUTELAGE_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("TUTELAGE_ROOT", raising=False)
    monkeypatch.chdir(tmp_path)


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
