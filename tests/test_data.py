import hashlib
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from threading import Thread

import pytest

import oat_na
from oat_na import InputError


@pytest.fixture
def served_file(tmp_path, monkeypatch):
    """The only file of a mock catalog, on a local HTTP server."""
    (file := tmp_path / "cast.csv").write_text("depth,speed\n")
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    Thread(target=server.serve_forever, daemon=True).start()
    entry = {
        "url": f"http://127.0.0.1:{server.server_port}/",
        "sha256": {"cast.csv": hashlib.sha256(file.read_bytes()).hexdigest()},
    }
    monkeypatch.setattr(oat_na.data, "_read_index", lambda: {"cast": entry})
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield file
    server.shutdown()


def test_embedded_files_match_their_checksums(tmp_path):
    catalog = oat_na.data.catalog()
    assert catalog[["source", "licence", "recipe"]].notna().all(axis=None)
    for name, entry in catalog[catalog["url"].isna()].iterrows():
        files = oat_na.data.get(name, tmp_path / name)
        assert {
            file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in files
        } == entry["sha256"]


def test_replacing_modified_file_requires_force(served_file, tmp_path):
    (file,) = oat_na.data.get("cast", tmp_path / "out")
    assert file.read_text() == served_file.read_text()
    file.write_text("modified")
    with pytest.raises(InputError, match="--force"):
        oat_na.data.get("cast", tmp_path / "out")


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [(lambda file: file.write_text("other"), "SHA256"), (lambda file: file.unlink(), "404")],
)
def test_failed_download_leaves_no_file(served_file, tmp_path, corrupt, message):
    corrupt(served_file)
    with pytest.raises(InputError, match=message):
        oat_na.data.get("cast", tmp_path / "out")
    assert not list((tmp_path / "out").iterdir())
