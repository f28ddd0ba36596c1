"""Accuracy on public datasets, through `fpstream evaluate`, beside the peers in the same run.

python -m benchmarks.datasets FOLDER [NAME ...]

FOLDER holds a folder for each dataset with survey.csv, test.csv and perhaps aps.csv, gzipped or not.
"""

import json
import sys
import tempfile
from itertools import chain
from pathlib import Path

import numpy as np

from benchmarks import peers, radio_peers
from benchmarks.command import run_command
from benchmarks.traced import Traced
from fpstream.direction.finder import DirectionFinder
from fpstream.kinds import RANGE
from fpstream.model.maths import wrap_deg
from fpstream.model.observations import Survey
from fpstream.model.site import Array, Site
from fpstream.offline.scoring import Score
from fpstream.tables.scans import read_table
from fpstream.tables.site import read_site
from fpstream.tables.survey import write_survey

NOISE_DRAWS = 5
DRAWS = 3  # of a fifth of the survey's places


def evaluate(test: Path, survey: Path | None, aps: Path | None, *flags: object) -> tuple[Score, float, float]:
    """The score, and the command's seconds and peak megabytes."""
    arguments = [
        "evaluate",
        "--json",
        test,
        *(["--survey", survey] if survey else []),
        *(["--aps", aps] if aps else []),
        *flags,
    ]
    output, seconds, peak_mb = run_command(*arguments)
    return Score(**json.loads(output)), seconds, peak_mb


def report(name: str, ours: list[Score], theirs: list[tuple[float, float, str]], note: str) -> None:
    mean, floors, inside, r95 = np.mean([(s.mean_m, s.floor_hit_rate, s.coverage, s.mean_r95_m) for s in ours], axis=0)
    peer_mean, peer_floors = np.mean([peer[:2] for peer in theirs], axis=0)
    print(
        f"{name:22} {mean:5.2f} m, peer {peer_mean:5.2f} m, {mean / peer_mean:.2f}x;"
        f" floors {floors:.1%}, peer {peer_floors:.1%};"
        f" inside {inside:.1%}, r95 {r95:.1f} m; {note}",
        flush=True,
    )


def best_peer(site: Site, survey: Survey, test: Survey) -> tuple[float, float, str]:
    return peers.best(chain(peers.grid(survey, test, len(site.aps)), peers.triangulations(site, survey, test)), test)


def tables(folder: Path) -> None:
    survey_file, test_file, aps = (next(folder.glob(f"{name}.csv*"), None) for name in ("survey", "test", "aps"))
    site, survey = read_site(survey_file, aps, 1.2)
    ap_ids = site.ap_ids
    table = read_table(test_file).indexed_by(ap_ids)[0]
    test = table.survey
    ours, seconds, megabytes = evaluate(test_file, survey_file, aps)
    best, plain = best_peer(site, survey, test), peers.score(peers.wknn(survey, test, len(ap_ids)), test)[0]
    report(
        folder.name, [ours], [best], f"{seconds:.0f} s, {megabytes:.0f} MB; plain WKNN {plain:.2f} m; peer: {best[2]}"
    )
    if triangulated := peers.best(peers.triangulations(site, survey, test), test):
        report("  against triangulation", [ours], [triangulated], triangulated[2])
    if table.t is not None:
        report("  with --track", [evaluate(test_file, survey_file, aps, "--track")[0]], [best], "")
    if aps:
        for name, flags in (("poses alone", ()), ("with --traffic", ("--traffic", survey_file))):
            report(f"  {name}", [evaluate(test_file, None, aps, *flags)[0]], [best], "no survey")
    if (folder / "paths.npz").exists():
        runs = [(traced := Traced(folder, seed)).scores(traced.tested) for seed in range(NOISE_DRAWS)]
        for name, its in zip(("as snapshots", "their angles alone"), zip(*runs, strict=True), strict=True):
            report(f"  {name}", list(its), [best], f"by draw of the noise: {[one.mean_m for one in its]}")
        its = [
            (traced := Traced(folder, seed, with_delays=True)).scores(traced.tested)[0] for seed in range(NOISE_DRAWS)
        ]
        report("  as subcarriers", its, [best], f"by draw of the noise: {[one.mean_m for one in its]}")
    place = np.unique(np.column_stack([survey.xy, survey.floor]), axis=0, return_inverse=True)[1].ravel()
    scores, bests = [], []
    for seed in range(DRAWS):
        chosen = np.random.default_rng(seed).permutation(place.max() + 1)[: round((place.max() + 1) / 5)]
        part = survey.take(np.flatnonzero(np.isin(place, chosen)))
        with tempfile.NamedTemporaryFile("w", suffix=".csv") as file:
            write_survey(file, part, ap_ids)
            file.flush()
            scores.append(evaluate(test_file, Path(file.name), aps)[0])
        bests.append(best_peer(site, part, test))
    report("  from 20% of places", scores, bests, f"mean of {DRAWS} draws")


def radio_tables(folder: Path) -> None:
    """With ranges or sweeps. Where only the bearing from a lone AP is true, that is scored."""
    survey_file, test_file, aps = (next(folder.glob(f"{name}.csv*")) for name in ("survey", "test", "aps"))
    site, survey = read_site(survey_file, aps, None)
    table, name = read_table(test_file).indexed_by(site.ap_ids)[0], "/".join(folder.relative_to(sys.argv[1]).parts)
    answers, test = list(radio_peers.answers(site, survey, table.survey)), table.survey
    ours, seconds, megabytes = evaluate(test_file, survey_file, aps)
    best = peers.best(answers, test)
    report(name, [ours], [best], f"{seconds:.0f} s, {megabytes:.0f} MB; peer: {best[2]}")
    if table.t is not None:
        report("  with --track", [evaluate(test_file, survey_file, aps, "--track")[0]], [best], "")
    if survey.scans.is_of(RANGE.number).any():
        for label, flags in (("poses alone", ()), ("with --traffic", ("--traffic", survey_file))):
            report(
                f"  {label}",
                [evaluate(test_file, None, aps, "--device-height-m", site.device_height_m, *flags)[0]],
                [best],
                "no survey",
            )
    elif np.ptp(np.linalg.norm(test.xy, axis=1)) < 0.01:
        output, _, _ = run_command("locate", test_file, "--survey", survey_file, "--aps", aps)
        xy = np.loadtxt(output.splitlines(), delimiter=",", skiprows=1, usecols=(0, 1))

        def error_deg(xy: np.ndarray) -> float:
            return np.abs(np.angle((xy @ (1, 1j)) / (test.xy @ (1, 1j)), deg=True)).mean()

        peer_deg, peer = min((error_deg(answer[0]), label) for label, answer in answers)
        print(
            f"  its bearing: {error_deg(xy):.2f}°, peer {peer_deg:.2f}°, {error_deg(xy) / peer_deg:.2f}x; peer: {peer}"
        )


def snapshots(file: Path) -> None:
    """Azimuth error on measured snapshots, beside one-source MUSIC on a half-degree grid."""
    data = np.load(file)
    elements, iq = data["element_xyz_m"] * data["frequency_hz"] / 299_792_458, data["snapshots"]
    ours = DirectionFinder(Array("custom", positions=tuple(map(tuple, elements))))(iq).directions["aoa_deg"]
    azimuth, elevation = (
        np.radians(axis).ravel() for axis in np.meshgrid(np.arange(-180, 180, 0.5), np.arange(-90, 0.1, 1))
    )
    towards = np.array([np.cos(elevation) * np.cos(azimuth), np.cos(elevation) * np.sin(azimuth), np.sin(elevation)])
    steering, signal = (
        np.exp(2j * np.pi * elements @ towards),
        np.linalg.eigh(iq @ iq.conj().transpose(0, 2, 1))[1][..., -1],
    )
    plain = np.degrees([azimuth[np.abs(vector.conj() @ steering).argmax()] for vector in signal])
    for name, angles in (("fpstream", ours), ("plain MUSIC", plain)):
        median, p90 = np.percentile(np.abs(wrap_deg(angles - data["azimuth_deg"])), [50, 90])
        print(
            f"{file.parent.name:22} {name}: azimuth error {median:.2f}° median, {p90:.2f}° at the 90th percentile",
            flush=True,
        )


if __name__ == "__main__":
    for dataset in sorted(Path(sys.argv[1]).iterdir()):
        if dataset.name in sys.argv[2:] or not sys.argv[2:]:
            if (dataset / "snapshots.npz").exists():
                snapshots(dataset / "snapshots.npz")
            for file in sorted(dataset.rglob("survey.csv*")):
                is_plain = read_table(file).survey.scans.kind.max() < RANGE.number
                (tables if is_plain else radio_tables)(file.parent)
