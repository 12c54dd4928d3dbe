import dataclasses
import hashlib
import io
import os
import pickle
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from learnpool.datasets import cifar, fetch_cifar10, fetch_cifar100, get_data_home
from learnpool.errors import DataError

IMAGES = np.random.default_rng(0).integers(0, 256, (12, 32, 32, 3), np.uint8)
PLANES = IMAGES.transpose(0, 3, 1, 2).reshape(12, -1)
LABELS = np.arange(12) % 10


def names(n):
    return [f"class_{i}" for i in range(n)]


def python2_pickle(entries):
    """The publisher's files name NumPy's old module."""
    return pickle.dumps(entries, protocol=2).replace(b"numpy._core", b"numpy.core")


def cifar10_files(binary):
    parts = {f"data_batch_{i + 1}": slice(2 * i, 2 * i + 2) for i in range(5)} | {
        "test_batch": slice(10, 12)
    }
    if binary:
        records = np.column_stack([LABELS, PLANES]).astype(np.uint8)
        files = {f"{name}.bin": records[part].tobytes() for name, part in parts.items()}
        return "cifar-10-batches-bin", files | {
            "batches.meta.txt": "\r\n".join([*names(10), "", ""]).encode()
        }
    files = {
        name: python2_pickle({"data": PLANES[p], "labels": LABELS[p].tolist()})
        for name, p in parts.items()
    }
    return "cifar-10-batches-py", files | {
        "batches.meta": python2_pickle({"label_names": names(10)})
    }


def cifar100_files(binary):
    if binary:
        records = np.column_stack([LABELS, LABELS + 90, PLANES]).astype(np.uint8)
        files = {
            f"{kind}_label_names.txt": "\n".join(names(n)).encode()
            for kind, n in [("fine", 100), ("coarse", 20)]
        }
        return "cifar-100-binary", files | {
            "train.bin": records.tobytes(),
            "test.bin": records[:1].tobytes(),
        }
    batch = pickle.dumps(
        {"data": PLANES, "coarse_labels": LABELS.tolist(), "fine_labels": (LABELS + 90).tolist()}, 5
    )
    meta = python2_pickle({"fine_label_names": names(100), "coarse_label_names": names(20)})
    return "cifar-100-python", {"train": batch, "test": batch, "meta": meta}


def unpack(home, folder, files):
    (home / folder).mkdir()
    for name, content in files.items():
        (home / folder / name).write_bytes(content)
    return home / folder


def pack(folder, files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(f"{folder}/{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


@pytest.fixture(autouse=True)
def server(monkeypatch):
    """Stands in for the publisher, and answers with each of ``replies`` in turn."""
    archive = pack(*cifar10_files(binary=True))

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, body = local.replies.pop(0)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body)

    with HTTPServer(("127.0.0.1", 0), Handler) as local:
        local.replies, local.archive = [], archive
        threading.Thread(target=local.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(cifar, "_URL", f"http://127.0.0.1:{local.server_port}/")
        digest = hashlib.sha256(archive).hexdigest()
        monkeypatch.setattr(
            cifar, "_CIFAR10", dataclasses.replace(cifar._CIFAR10, binary_sha256=digest)
        )
        yield local
        local.shutdown()


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("packed", [True, False])
@pytest.mark.parametrize("itself", [True, False])
def test_every_layout_gives_the_same_data(tmp_path, binary, packed, itself):
    def place(n, files):
        if not packed:
            path = unpack(tmp_path, *files)
        else:
            path = tmp_path / f"cifar-{n}-{'binary' if binary else 'python'}.tar.gz"
            path.write_bytes(pack(*files))
        return path if itself else tmp_path

    home = place(10, cifar10_files(binary))
    train = fetch_cifar10(data_home=home)
    assert_array_equal(train.data, IMAGES[:10], strict=True)
    assert (list(train.target), train.target_names) == (list(LABELS[:10]), names(10))
    assert_array_equal(
        fetch_cifar10(subset="test", data_home=str(home), return_X_y=True)[0], IMAGES[10:]
    )
    home = place(100, cifar100_files(binary))
    for labels, offset, n_classes in [("fine", 90, 100), ("coarse", 0, 20)]:
        train = fetch_cifar100(labels=labels, data_home=home)
        assert_array_equal(train.data, IMAGES)
        assert (list(train.target), train.target_names) == (list(LABELS + offset), names(n_classes))


def test_a_bad_download_is_not_kept_and_a_retry_works(tmp_path, server):
    server.replies += [
        (200, b"<html>Busy</html>"),
        (200, server.archive[:999]),
        (503, b""),
        (200, server.archive),
    ]
    for cause in ("HTML error page", "999 bytes", "503"):
        with pytest.raises(DataError, match=cause):
            fetch_cifar10(data_home=tmp_path)
        assert not list(tmp_path.iterdir())
    for _ in range(2):
        assert_array_equal(fetch_cifar10(data_home=tmp_path).data, IMAGES[:10])
    assert [path.name for path in tmp_path.iterdir()] == ["cifar-10-binary.tar.gz"]


@pytest.mark.parametrize("keep", [0, 5000, None])
def test_a_users_damaged_archive_is_named_and_left_alone(tmp_path, server, keep):
    content = b"<html>" if keep is None else server.archive[:keep]
    (tmp_path / "cifar-10-binary.tar.gz").write_bytes(content)
    with pytest.raises(DataError, match=r"cifar-10-binary\.tar\.gz.*move it away"):
        fetch_cifar10(data_home=tmp_path)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [content]


@pytest.mark.parametrize(
    ("binary", "keep"), [(True, 3073), (True, 4000), (False, 4000), (True, None)]
)
def test_a_damaged_batch_is_named(tmp_path, binary, keep):
    batch = next(unpack(tmp_path, *cifar10_files(binary)).glob("data_batch_3*"))
    batch.unlink() if keep is None else batch.write_bytes(batch.read_bytes()[:keep])
    with pytest.raises(DataError, match="data_batch_3"):
        fetch_cifar10(data_home=tmp_path)


def test_a_pickle_runs_no_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (unpack(tmp_path, *cifar10_files(binary=False)) / "test_batch").write_bytes(
        pickle.dumps(Trap())
    )
    with pytest.raises(DataError, match="would run"):
        fetch_cifar10(subset="test", data_home=tmp_path)
    assert not (tmp_path / "ran").exists()


def test_the_data_home_and_the_refusal_to_download(tmp_path, monkeypatch):
    monkeypatch.setenv("LEARNPOOL_DATA", str(tmp_path))
    assert get_data_home() == tmp_path
    with pytest.raises(DataError, match="is not in"):
        fetch_cifar100(download_if_missing=False)
    with pytest.raises(ValueError, match="subset"):
        fetch_cifar10(subset="all")
