import os

import pytest

from certkit.errors import InputError
from certkit.files import read_bytes, read_text, write_atomically


def fail(*_):
    raise OSError(28, "No space left on device")


def test_an_earlier_file_is_replaced_only_on_request(tmp_path):
    path = tmp_path / "new folder" / "a"
    write_atomically(path, b"first")
    with pytest.raises(InputError, match="already exists"):
        write_atomically(path, b"second")
    assert path.read_bytes() == b"first"
    write_atomically(path, b"third", overwrite=True)
    assert [(p.name, p.read_bytes()) for p in path.parent.iterdir()] == [("a", b"third")]


def test_a_file_that_appears_meanwhile_is_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: (tmp_path / "a").write_bytes(b"theirs"))
    with pytest.raises(InputError, match="already exists"):
        write_atomically(tmp_path / "a", b"ours")
    assert (tmp_path / "a").read_bytes() == b"theirs"


def test_a_failed_write_leaves_things_as_they_were(tmp_path, monkeypatch):
    (tmp_path / "a").write_bytes(b"first")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(InputError, match="no space left"):
        write_atomically(tmp_path / "a", b"second", overwrite=True)
    assert [p.read_bytes() for p in tmp_path.iterdir()] == [b"first"]


def test_writing_works_without_hard_links(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "link", fail)
    write_atomically(tmp_path / "a", b"data")
    assert [p.read_bytes() for p in tmp_path.iterdir()] == [b"data"]


def test_reading_names_what_is_wrong(tmp_path):
    path = tmp_path / "a"
    path.write_bytes(b"ok\n\xb5")
    assert read_bytes(path, 4) == b"ok\n\xb5"
    for target, limit, message in [
        (path, 3, "limit of 3 bytes"),
        (path, 9, "line 2 is not UTF-8"),
        (tmp_path, 9, "folder"),
        (tmp_path / "b", 9, "no such file"),
    ]:
        with pytest.raises(InputError, match=message):
            read_text(target, limit)
