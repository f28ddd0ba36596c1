"""Both papers' experiments, on simulated data with assumed parameters: python -m benchmarks.papers [FOLDER]."""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks import peers
from benchmarks.layouts import Field, Square, located, survey_of
from fpstream.mapping.build import build_map
from fpstream.offline.scoring import errors_m

MMWAVE, WIFI = Square(), Square(rssi_db=4.0, angle_deg=2.0)
SWEEPS = {
    "grid_m": ("grid spacing, m", (2.5, 5, 8, 10)),
    "aps": ("APs", (3, 4, 6, 8, 12)),
    "exponent": ("path-loss exponent", (1, 2, 3, 4)),
    "rssi_db": ("RSSI noise, dB", (0.5, 1.57, 3, 5)),
    "angle_deg": ("angle noise, °", (0.1, 0.3, 1, 2, 4)),
}


def doa_lf(folder: Path) -> None:
    figure = Figure((15, 7.5), layout="constrained")
    matchers, bands, by_k, *others = figure.subplots(2, 4).flat

    def error(layout: Square, **options: object) -> np.ndarray:
        survey, test = layout.draw()
        return np.linalg.norm(peers.wknn(survey, test, layout.aps, **options)[0] - test.xy, axis=1)

    for name, options in (("NN", {"k": 1}), ("KNN", {"weighted": False}), ("WKNN", {})):
        matchers.ecdf(error(MMWAVE, **options), label=f"{name}, RSSI and angle")
    matchers.ecdf(error(MMWAVE, angles=False), label="WKNN, RSSI alone")
    ks = (1, 2, 3, 4, 6, 10, 15, 20, 30)
    for name, layout in (("60 GHz", MMWAVE), ("2.4 GHz", WIFI)):
        bands.ecdf(error(layout), label=f"DoA-LF, {name}")
        bands.ecdf(error(layout, angles=False), label=f"RSSI alone, {name}", linestyle="--")
        by_k.plot(ks, [error(layout, k=k).mean() for k in ks], "o-", label=f"DoA-LF, {name}")
    matchers.set(xlabel="error, m", ylabel="share of fixes", xlim=(0, 10))
    bands.set(xlabel="error, m", xlim=(0, 30))
    by_k.set(xlabel="K", ylabel="mean error, m", ylim=0)
    for axes, (name, (label, values)) in zip(others, SWEEPS.items(), strict=True):
        rows = []
        for layout in (replace(MMWAVE, **{name: value}) for value in values):
            survey, test = layout.draw()
            ours = errors_m(located(layout.site, build_map(layout.site, survey), test), test)
            rms = [np.sqrt(np.mean(errors**2)) for errors in (error(layout, angles=False), error(layout), ours)]
            rows.append([*rms, layout.crlb_m(test.xy)])
        axes.plot(values, rows, "o-", label=["RSSI alone", "DoA-LF", "fpstream", "CRLB"])
        axes.lines[-1].set(color="black", linestyle=":", marker="")
        axes.set(xlabel=label, ylabel="RMS error, m", yscale="log", ylim=(0.08, 400))
    finish(figure, folder / "doa-lf.png")


def slr(folder: Path) -> None:
    figure = Figure((11, 4), layout="constrained")
    sweeps = {
        "share": ("share of cells surveyed", (0.05, 0.1, 0.2, 0.35, 0.5)),
        "noise_db": ("noise, dB", (0.5, 1, 2, 3, 4)),
    }
    for axes, (name, (label, values)) in zip(figure.subplots(1, 2, sharey=True), sweeps.items(), strict=True):
        rows = []
        for layout in (Field(**{name: value}) for value in values):
            radio_map = build_map(layout.site, survey_of(layout.xy[layout.known], layout.readings))
            maps = layout.peers() | {"fpstream: trend + SLR": layout.as_table(radio_map)}
            rows.append([layout.error_db(completed) for completed in maps.values()])
        axes.plot(values, rows, "o-", label=list(maps))
        axes.set(xlabel=label, ylabel="mean map error, dB", yscale="log")
    finish(figure, folder / "slr.png")


def finish(figure: Figure, path: Path) -> None:
    for axes in figure.axes:
        axes.grid(alpha=0.3)
        axes.legend(fontsize=8)
    figure.savefig(path, dpi=90)
    print(f"Wrote {path}.")


if __name__ == "__main__":
    doa_lf(target := Path(sys.argv[1] if sys.argv[1:] else "docs/images"))
    slr(target)
