"""The images that commands draw."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from fpstream.model.errors import FpstreamError
from fpstream.model.observations import Survey
from fpstream.model.site import AccessPoint
from fpstream.offline.planning import Forecast
from fpstream.offline.scoring import Fixes, errors_m

MAX_LABELS = 30


def draw_errors(path: Path, results: dict[str, Fixes], truth: Survey, aps: Sequence[AccessPoint]) -> None:
    figure = Figure((12, 4.5), layout="constrained")
    curves, floor = figure.subplots(1, 2)
    errors = {method: errors_m(fixes, truth) for method, fixes in results.items()}
    for method, error in errors.items():
        found = np.sort(error[~np.isnan(error)])
        curves.plot(found, np.arange(1, len(found) + 1) / len(error), label=method)
    reach = max(float(np.quantile(np.nan_to_num(np.append(error, 0)), 0.97)) for error in errors.values())
    curves.set(xlim=(0, reach or 1), ylim=(0, 1), xlabel="error, m", ylabel="share of rows")
    curves.grid(alpha=0.3)
    curves.legend()
    method, error = next(iter(errors.items()))
    order = np.argsort(error)
    top = float(np.quantile(np.nan_to_num(np.append(error, 0)), 0.95))
    dots = floor.scatter(*truth.xy[order].T, c=error[order], s=14, cmap="viridis_r", vmin=0, vmax=top or 1)
    figure.colorbar(dots, label="error, m", extend="max")
    floor.set(title=f"{method}, at the true positions", xlabel="x, m", ylabel="y, m", aspect="equal")
    _draw_aps(floor, aps)
    _save(figure, path)


def draw_forecast(path: Path, plan: Forecast, target_m: float) -> None:
    (x0, y0, x1, y1), loss, addition = plan.grid.bounds, plan.worst_loss, plan.best_addition
    figure = Figure((15, 1.2 + min(4.3 * (y1 - y0) / (x1 - x0), 8)), layout="constrained")
    cases = [
        ("As configured", plan.accuracy, plan.aps),
        (f"Without {loss.ap.id}", loss.accuracy, [ap for ap in plan.aps if ap is not loss.ap]),
        *([("With one more", addition.accuracy, [*plan.aps, addition.ap])] if addition else []),
    ]
    panels = figure.subplots(1, len(cases), sharey=True)
    for axes, (title, (share, bound), aps) in zip(panels, cases, strict=True):
        scale = LogNorm(target_m / 4, target_m * 4)
        image = axes.imshow(bound.T, "RdYlBu_r", scale, origin="lower", extent=(x0, x1, y0, y1))
        if 0 < share < 1:
            axes.contour(bound.T, [target_m], colors="black", linewidths=0.8, origin="lower", extent=(x0, x1, y0, y1))
        axes.set(title=f"{title}: {share:.0%} under {target_m:g} m", xlabel="x, m")
        _draw_aps(axes, aps)
    panels[0].set_ylabel("y, m")
    bar = figure.colorbar(image, ax=panels, label="bound on the RMS error, m", extend="both", format="%g")
    bar.set_ticks([target_m * 2.0**n for n in range(-2, 3)])
    bar.minorticks_off()
    _save(figure, path)


def _draw_aps(axes: Axes, aps: Sequence[AccessPoint]) -> None:
    axes.use_sticky_edges = False
    for ap in aps:
        if ap.position:
            x, y, _ = ap.position
            marker = "o" if ap.heading_deg is None else (3, 0, ap.heading_deg - 90)
            axes.plot(x, y, marker=marker, color="crimson" if ap.id == "new" else "black", markersize=9)
            if len(aps) <= MAX_LABELS:
                axes.annotate(ap.id, (x, y), (6, 6), textcoords="offset points", fontsize=9, parse_math=False)
    axes.margins(0.07)
    axes.autoscale()


def _save(figure: Figure, path: Path) -> None:
    try:
        figure.savefig(path, dpi=100)
    except ValueError:
        raise FpstreamError(f"{path}: that kind of image cannot be written. Name a .png, .svg or .pdf file.") from None
