"""Trees that are too large for their certificate, and records that are too large to be true."""

import base64
import hashlib
import json
import shutil
import zlib

import pytest

import certkit
from certkit.load import load_with_proof
from certkit.store import records, subdivision_record
from certkit.store.certificate_file import content_hash
from certkit_cli.main import main
from tests.checker.test_checker import proved


@pytest.fixture(autouse=True)
def small_limit(monkeypatch):
    monkeypatch.setattr(subdivision_record, "MAX_INLINE_BYTES", 30)


def saved(folder, name="c.json"):
    certkit.save_model(*proved("ball"), folder / name)
    return folder / name, sorted(folder.glob("*.proof"))


@pytest.mark.parametrize("name", ["c.json", "c.onnx"])
def test_a_tree_beside_its_certificate_is_checked_and_follows_an_export(name, tmp_path, capsys):
    path, trees = saved(tmp_path / "a", name)
    assert trees
    assert certkit.check(proved("ball"), workers=1).boxes == certkit.check(path, workers=1).boxes
    (link := tmp_path / name).symlink_to(path)
    assert main(["export", str(link), "--out", str(tmp_path / "b/d.json"), "--json"]) == 0
    assert len(json.loads(capsys.readouterr().out)["files"]) == 1 + len(trees)
    shutil.rmtree(tmp_path / "a")
    assert certkit.check(tmp_path / "b/d.json", workers=1).accepted


@pytest.mark.parametrize("name", ["c.json", "c.onnx"])
def test_a_changed_tree_is_rejected_and_a_missing_one_is_named(name, tmp_path):
    path, (tree, *_) = saved(tmp_path, name)
    tree.write_bytes(zlib.compress(zlib.decompress(tree.read_bytes()), 0))
    assert "does not match its hash" in certkit.check(path, workers=1).reason
    with pytest.raises(certkit.InputError, match="does not match its hash"):
        certkit.save_model(*load_with_proof(path), tmp_path / "copy/c.json")
    assert not (tmp_path / "copy/c.json").exists()
    tree.unlink()
    with pytest.raises(certkit.InputError, match=f"{tree.name}: this part of the proof is missing"):
        certkit.check(path, workers=1)
    assert main(["show", str(path)]) == 0


def test_a_refused_certificate_leaves_no_tree(tmp_path):
    (tmp_path / "c.json").touch()
    with pytest.raises(certkit.InputError, match="already exists"):
        saved(tmp_path)
    assert not list(tmp_path.glob("*.proof"))


@pytest.mark.long
def test_a_run_keeps_the_trees_of_its_best_round_and_says_how_to_check_them(tmp_path, capsys):
    out = tmp_path / "my run"
    command = ["train", "ldp", "--system", "pendulum", "--out", str(out), "--set", "steps=20"]
    command += ["--set", "enlarge=false"]
    assert main([*command, "--set", "rounds=1"]) == 0
    first = set(out.glob("*.proof"))
    assert main([*command, "--set", "rounds=3", "--resume"]) == 0
    output, named = capsys.readouterr().out, subdivision_record.side_files
    assert output.endswith(f" s: certkit check '{out}/certificate.json'\n")
    for path in (out / "certificate.json", out / "model.onnx"):
        assert first != set(out.glob("*.proof")) == set(named(load_with_proof(path)[1], path))
        assert certkit.check(path, workers=1).accepted
    assert all(str(tree) in output for tree in out.glob("*.proof"))


TREE = base64.b64encode(zlib.compress(bytes(600))).decode()
RECORD = {"method": "halving", "boxes": 600, "tree": TREE}


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        (RECORD | {"boxes": 10**6}, "more boxes than its tree can hold"),
        ({"method": "halving", "boxes": 2**41, "sha256": "0" * 64}, "less than or equal"),
        (RECORD | {"frame": {"axes": [0], "origin": [0] * 10**5, "matrix": [[1]]}}, "at most 248"),
        (RECORD | {"frame": {"axes": [0], "origin": [0], "matrix": [[1]] * 10**5}}, "at most 248"),
        (RECORD | {"sha256": "0" * 64}, "either a tree or the hash"),
        ({"method": "halving", "boxes": 1, "sha256": "../" * 21 + "a"}, "pattern"),
        (RECORD | {"method": "guessing"}, "'halving'"),
        (TREE, "past 500 boxes"),
    ],
    ids=range(8),
)
def test_a_record_that_cannot_be_is_refused_as_it_is_read(record, cause, monkeypatch):
    monkeypatch.setattr(subdivision_record, "_MAX_UNCOUNTED_BOXES", 500)
    with pytest.raises(certkit.InputError, match=cause):
        records.proof_from_json({"backend": "native", "subdivisions": {"decrease": record}})


def test_trees_of_format_1_share_one_limit(monkeypatch):
    monkeypatch.setattr(subdivision_record, "_MAX_UNCOUNTED_BOXES", 1500)
    assert records.proof_from_json({"backend": "native", "subdivisions": dict.fromkeys("ab", TREE)})
    with pytest.raises(certkit.InputError, match="'c' goes on past"):
        records.proof_from_json({"backend": "native", "subdivisions": dict.fromkeys("abc", TREE)})


@pytest.mark.parametrize(("dropped", "status"), [(0, "accepted"), (1, "rejected")])
def test_a_file_that_lacks_a_subtree_is_rejected_though_every_hash_is_recomputed(dropped, status, tmp_path):
    path, _ = saved(tmp_path)
    document = json.loads(path.read_text())
    record = document["proof"]["subdivisions"]["decrease"]
    tree = zlib.decompress((tmp_path / f"{record['sha256'][:16]}.proof").read_bytes())
    packed = zlib.compress(tree := tree[: len(tree) - dropped], 0)
    record |= {"boxes": len(tree), "sha256": hashlib.sha256(packed).hexdigest()}
    (tmp_path / f"{record['sha256'][:16]}.proof").write_bytes(packed)
    path.write_text(json.dumps(document | {"sha256": content_hash(document)}))
    verdict = certkit.check(path, workers=1)
    assert (verdict.status, "has a hole" in verdict.reason) == (status, bool(dropped))
