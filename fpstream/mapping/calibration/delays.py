"""What the subcarriers add, for the APs that have sent them in the survey."""

import numpy as np

from fpstream.direction.layout import layout_of
from fpstream.kinds import DELAYS
from fpstream.mapping.calibration.placed import Placed
from fpstream.mapping.delays.fit import DelayFit
from fpstream.mapping.delays.images import Arrivals, Images
from fpstream.mapping.delays.learning import Learner, Sight
from fpstream.mapping.echoes.optics import EchoFit
from fpstream.model.geometry import unit
from fpstream.model.maths import group_means
from fpstream.model.numeric import Real
from fpstream.model.site import Array, Site
from fpstream.radiomap.echoes import Image

MIN_PLACES, MAX_READINGS = 10, 600


def learn_delays(site: Site, number: int, placed: Placed, echoes: EchoFit) -> DelayFit | None:
    """It starts from the AP's pose and mirrors as the angles have shown them. Swapped I and Q reverse the delays."""
    scans, array, optics = placed.scans, site.aps[number].array, echoes.optics
    rows = np.unique(scans.owner[(scans.ap == number) & (scans.kind == DELAYS.number)])
    its = placed.take(rows[placed.floor[rows] == echoes.floor]).at_most(MAX_READINGS)
    if not array or optics.is_mirrored or its.places < MIN_PLACES:
        return None
    axes, dimensions = optics.pose.axes @ _frame(array), 1 if optics.pose.is_line else 2
    _, first, place = np.unique(its.place, return_index=True, return_inverse=True)
    sight = Sight(
        Arrivals.of(its.scans.keep(its.scans.ap == number), dimensions), optics.pose.offsets(its.xy), place, axes
    )
    start = Images.of_mirrors(np.vstack([np.zeros(3), optics.mirrors.normals]), np.append(0, optics.mirrors.distance_m))
    images, seen = Learner(sight).learn(start, optics.pose.height_m + site.device_height_m)
    laid_out = Image.zeros(images.size)
    laid_out["origin"] = optics.pose.numbers[:3] - np.einsum("kab,ka->kb", images.turn, images.shift)
    laid_out["axes"][..., :dimensions] = images.turn.swapaxes(1, 2) @ axes[:, :dimensions]
    return DelayFit(laid_out, echoes.elements, echoes.floor, group_means(place, its.xy), its.fold[first], seen)


def _frame(array: Array) -> Real:
    """`Sight.axes` in the AP's frame. A line's second is the nearest to upright."""
    layout = layout_of(array)
    if len(layout.axes) > 1:
        return np.column_stack([*layout.axes[:2], layout.normal])
    ahead = unit(np.cross(layout.axes[0], (1e-3, 0, 1)))
    return np.column_stack([layout.axes[0], np.cross(ahead, layout.axes[0]), ahead])
