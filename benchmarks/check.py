"""Holds `certkit check` to its targets: on the gallery, on false copies of it, and on ts-cartpole at 0.95.

    python benchmarks/check.py [WORD ...] [--reference REFERENCE]

Words choose the cases whose names contain them. The exit status is 1 if a target is missed. Times are those
of whole processes, with their children. `verify` proves the stored level.
"""

import argparse
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from certkit.load import load_with_proof, save_model
from process import print_header, print_row, run_certkit

GALLERY = Path(__file__).resolve().parents[1] / "certificates"
MOST_RATIO, MOST_MEGABYTES, MOST_TWO_STATE_SECONDS, MOST_GALLERY_BYTES = 10, 2000, 3, 30e6
OPTIONS = ("--json", "--timeout=7200")


def meets_targets(name: str, path: Path, verify: tuple[object, ...], folder: Path) -> bool:
    proved, checked = run_certkit("verify", *verify, *OPTIONS), run_certkit("check", path, *OPTIONS)
    model, proof = load_with_proof(path)
    # Each of these levels is the largest that could be proved, or near it.
    false_claim = replace(model.claim, level=model.claim.level + 0.05 * abs(model.claim.level))
    save_model(replace(model, claim=false_claim), proof, folder / "false.json", overwrite=True)
    raised, states = (
        run_certkit("check", folder / "false.json", "--json", "--timeout=30"),
        len(model.system.states),
    )
    print_row(
        name,
        states,
        checked.answer["status"],
        f"{checked.answer['boxes']:,}",
        *(f"{figure:.1f}" for figure in (proved.cpu, checked.cpu, checked.cpu / proved.cpu, checked.wall)),
        f"{checked.megabytes:.0f}",
        f"{raised.answer['status']} in {raised.cpu:.1f}",
    )
    return (
        (proved.status, checked.status) == (0, 0)
        # A large false proof may have much that is true before its fault.
        and (raised.status == 1 or (states > 2 and raised.status == 3))
        and checked.cpu <= MOST_RATIO * proved.cpu
        and checked.megabytes <= MOST_MEGABYTES
        and (states > 2 or checked.wall <= MOST_TWO_STATE_SECONDS)
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--reference", type=Path, help="a folder that holds certificates/ts-cartpole")
    arguments = parser.parse_args()
    size = sum(path.stat().st_size for path in GALLERY.iterdir())
    print(f"The gallery has {size / 1e6:.1f} MB.\n")
    times = ("`verify` (CPU s)", "`check` (CPU s)", "Ratio", "`check` (s)")
    print_header("Case", "States", "Verdict", "Boxes", *times, "MB", "A level 5% higher (CPU s)")
    with tempfile.TemporaryDirectory() as name:
        folder, cases = Path(name), {}
        for path in sorted(GALLERY.glob("*.json"), key=lambda path: path.stat().st_size):
            cases[path.stem] = path, (path, f"--level={load_with_proof(path)[0].claim.level!r}")
        if arguments.reference:
            case, path = arguments.reference / "certificates" / "ts-cartpole", folder / "ts-cartpole.json"
            verify = (case / "model.onnx", "--system", case / "system.toml", "--level=0.95", "--out", path)
            cases["ts-cartpole at 0.95"] = path, verify
        chosen = [name for name in cases if any(word in name for word in arguments.words or [""])]
        outcomes = [meets_targets(name, *cases[name], folder) for name in chosen]
    return int(not (outcomes and all(outcomes) and size <= MOST_GALLERY_BYTES))


if __name__ == "__main__":
    sys.exit(main())
