"""URLs as people paste them, files as they arrive, and faults of the disk. Every server is our own, on loopback."""

import base64
import json
import shutil
import threading
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest import mock
from urllib.parse import unquote, urlsplit

import pytest
import s3fs
import yaml
from helpers import CATCH, cli, job_at, refusal

import tutelage
from tutelage import TutelageError, open_curriculum, open_history
from tutelage.datasets import store
from tutelage.datasets.journal import Journal
from tutelage.datasets.urls import parse_url
from tutelage.pipeline.execution.context import Context
from tutelage.pipeline.training import train
from tutelage.trainer import presets


@pytest.fixture
def packed(curriculum):
    return Path(tutelage.pack(curriculum.name, "catch.zip", license="CC-BY-NC-4.0", author="A Lab").path)


@pytest.mark.parametrize("password", ["tulip/walrus", "tulip#walrus", "tulip?walrus", "tulip@walrus", "tulip%2Fwalrus"])
def test_an_odd_password_is_sent_whole_and_never_shown(packed, server, password):
    base = server.url.replace("//", f"//me:{password}@")
    said = json.dumps(cli("inspect", f"{base}/catch.zip")) + refusal("inspect", f"{base}/absent.zip")
    assert "tulip" not in said and "walrus" not in said
    assert base64.b64decode(server.asked[0][1].split()[1]).decode() == f"me:{unquote(password)}"


def test_a_url_whose_password_cannot_be_told_from_its_path_is_refused_without_quoting_it():
    with pytest.raises(TutelageError, match="cannot tell where") as refused:
        parse_url("https://me:12/34@example.invalid/pong.zip")
    assert "34" not in str(refused.value)


def test_a_signed_url_reaches_the_server_as_it_was_signed(packed, server):
    query = "?X-Amz-Credential=a%2Fb%2F3&X-Amz-Signature=c%2Bd%3D~e"
    assert cli("verify", f"{server.url}/catch.zip{query}")["verified"]
    assert {path for path, _ in server.asked} == {f"/catch.zip{query}"}


def serve(handler):
    server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    return server


@pytest.mark.parametrize(("pause", "arrives"), [(0.1, True), (1.5, False)])
def test_a_download_may_be_slow_but_may_not_stand_still(monkeypatch, pause, arrives):
    class Slow(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Length", 10)
            self.end_headers()
            for _ in range(10):
                self.wfile.write(b"x")
                time.sleep(pause)

    monkeypatch.setattr(store, "STALL_SECONDS", 0.7)
    with serve(Slow) as server:
        slow = store.Store(f"http://127.0.0.1:{server.server_port}")
        if arrives:
            assert slow.fetch("file", 99) == b"x" * 10
        else:
            with pytest.raises(store.TransferError, match="Timeout"):
                slow.fetch("file", 99)
        server.shutdown()


def test_a_public_bucket_needs_no_credentials(packed, bucket, monkeypatch):
    s3fs.S3FileSystem().put_file(str(packed), f"{bucket}/catch.zip", ACL="public-read")
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", "absent")
    s3fs.S3FileSystem.clear_instance_cache()
    assert open_curriculum(f"{bucket}/catch.zip").sampler().sample(2).obs.shape == (2, 6, 5, 1)
    s3fs.S3FileSystem.clear_instance_cache()


@pytest.mark.parametrize("name", ["catch.zip", "catch"])
def test_a_curriculum_is_read_from_a_mock_of_the_hub(packed, name, monkeypatch):
    zipfile.ZipFile(packed).extractall("catch")
    home = Path.cwd()

    def listed(path):
        kind = "file" if path.is_file() else "directory"
        return {"type": kind, "path": str(path.relative_to(home)), "size": path.stat().st_size, "oid": "0"}

    class Hub(BaseHTTPRequestHandler):
        def answer(self, body, status=200):
            self.send_response(status)
            self.send_header("Content-Length", len(body))
            self.end_headers()
            self.wfile.write(body)

        def do_GET(self):
            path = unquote(urlsplit(self.path).path)
            inside = home / path.partition("/main")[2].lstrip("/")
            if "/resolve/" in path:
                first, _, last = self.headers.get("Range", "=0-").partition("=")[2].partition("-")
                body = inside.read_bytes()[int(first) : int(last) + 1 if last else None]
                return self.answer(body, 206 if "Range" in self.headers else 200)
            found = [listed(one) for one in inside.iterdir()] if "/tree/" in path else {"id": "lab/games"}
            return self.answer(json.dumps(found).encode())

        def do_POST(self):
            asked = unquote(self.rfile.read(int(self.headers["Content-Length"])).decode())
            paths = [home / part.removeprefix("paths=") for part in asked.split("&") if part.startswith("paths=")]
            self.answer(json.dumps([listed(path) for path in paths if path.exists()]).encode())

        def log_message(self, *words):
            pass

    with serve(Hub) as server:
        endpoint = {"endpoint": f"http://127.0.0.1:{server.server_port}", "token": False}
        monkeypatch.setitem(store.fsspec.config.conf, "hf", endpoint)
        # Not the environment's, which may be longer than the Hub's client can wait.
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT", 10)
        assert cli("verify", f"hf://datasets/lab/games/{name}")["verified"]
        server.shutdown()


def test_the_card_starts_with_what_the_hub_shows(packed):
    header = yaml.safe_load(zipfile.ZipFile(packed).read("README.md").decode().split("---")[1])
    assert (header["license"], header["task_categories"]) == ("cc-by-nc-4.0", ["reinforcement-learning"])


@pytest.mark.parametrize(
    "options", [{}, {"weights": False}, {"max_size": "300kB"}, {"digest": True, "choice": "random"}]
)
def test_licence_author_and_parents_survive(packed, curriculum, options, monkeypatch):
    monkeypatch.setitem(presets.FROM_DIGEST, "offline_updates", 5)
    manifest = open_curriculum(tutelage.pack(packed, "again", **options)).manifest
    assert [dict(terms) for terms in manifest.terms] == [{"licence": "CC-BY-NC-4.0", "author": "A Lab"}]
    assert set(manifest.parents) >= set(curriculum.manifest.parents)
    assert "CC-BY-NC-4.0, by A Lab" in Path("again/README.md").read_text()


def test_a_new_licence_does_not_hide_the_old(packed):
    tutelage.pack(packed, "again", license="MIT")
    assert all(name in Path("again/README.md").read_text() for name in ("MIT", "CC-BY-NC-4.0"))


@pytest.mark.parametrize("name", ["out.zip", "out", "{bucket}/out.zip"])
def test_of_two_packs_to_one_name_one_is_refused(curriculum, name, request):
    name = name.format(bucket=request.getfixturevalue("bucket") if "{" in name else "")
    both = threading.Barrier(2)
    write = store.Store.write
    first_writes = set()

    def together(*given, **named):
        if threading.get_ident() not in first_writes:
            first_writes.add(threading.get_ident())
            both.wait(30)
            time.sleep(0.2 * (threading.get_ident() == max(first_writes)))
        write(*given, **named)

    with mock.patch.object(store.Store, "write", together), ThreadPoolExecutor(2) as threads:
        packs = [
            threads.submit(tutelage.pack, curriculum.name, name, license=licence) for licence in ("MIT", "CC0-1.0")
        ]
    (made,) = (one.result() for one in packs if not one.exception())
    assert open_curriculum(name).manifest.terms[0].licence == made.licence and cli("verify", name)["verified"]


def test_a_pack_that_was_unzipped_and_zipped_again_opens(packed, curriculum):
    zipfile.ZipFile(packed).extractall("outer/my pack")
    Path("outer/__MACOSX/my pack").mkdir(parents=True)
    Path("outer/__MACOSX/my pack/._manifest.json").write_bytes(b"\0")
    Path("outer/my pack/.DS_Store").touch()
    assert open_curriculum(shutil.make_archive("again", "zip", "outer")).identity == curriculum.identity


@pytest.mark.parametrize(
    ("mangle", "cause"),
    [
        (lambda data: data[: len(data) // 2], "cut short"),
        (lambda data: b"", "cut short"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS pointer"),
        (lambda data: b"\n<!DOCTYPE html><html>Sign in</html>", "HTML page"),
        (lambda data: data.replace(b"\n", b"\r\n"), "line ends"),
    ],
)
@pytest.mark.parametrize("victim", ["catch.zip", "catch/README.md"])
def test_a_mangled_file_gets_a_message_that_names_the_cause(packed, victim, mangle, cause):
    zipfile.ZipFile(packed).extractall("catch")
    Path(victim).write_bytes(mangle(Path(victim).read_bytes()))
    assert cause in refusal("verify", Path(victim).parts[0])


def test_verify_covers_a_roots_packs_and_its_latest_but_passes_other_zips(root, packed):
    zipfile.ZipFile(root / "agent.zip", "w").writestr("policy.pth", b"")
    assert len(cli("verify", root)["rows"]) == 4
    (root / "shared.zip").write_bytes(packed.read_bytes()[:999])
    shutil.rmtree(next(root.glob("*/curricula/teachers-*")))
    line = refusal("verify", root)
    assert "shared.zip is no packed curriculum" in line and "latest.txt names 'teachers-3" in line


def test_a_run_can_be_read_at_any_moment_of_its_training():
    opened = []
    checkpoint = Journal.checkpoint

    def and_read(journal, *given, **named):
        checkpoint(journal, *given, **named)
        journal.wait()
        opened.append(open_history("teacher"))
        assert tutelage.verify("teacher").verified

    with mock.patch.object(Journal, "checkpoint", and_read):
        train(job_at("teacher", steps=1000, checkpoint_every=400), Context("cpu", 1))
    assert [(one.steps, len(one.episodes)) for one in opened] == [(0, 0), (400, 80), (800, 160), (1000, 200)]
    with pytest.raises(TutelageError, match="has gone on training"):
        opened[1].checkpoint()


def test_an_unwritable_cache_costs_only_speed_and_a_full_disk_is_one_line(packed, server, monkeypatch):
    monkeypatch.setenv("TUTELAGE_CACHE", str(packed / "cache"))
    assert cli(
        "train-student", "--curriculum", f"{server.url}/catch.zip", "--env", CATCH, "--method", "zpd", "--steps", 64
    )
    with mock.patch("os.fsync", side_effect=OSError(28, "No space left on device")):
        assert "cannot write full.zip: No space left on device" in refusal("pack", packed, "full.zip")
    assert not list(Path().glob("*full*")) and not list(Path().glob(".*partial"))


def test_an_export_to_a_url_is_written_there(shared_root, bucket):
    cli("export", shared_root / "catch-v0/teachers/teacher-0", f"{bucket}/data")
    assert s3fs.S3FileSystem().exists(f"{bucket}/data/data/metadata.json") and not list(Path().glob("s3*"))
