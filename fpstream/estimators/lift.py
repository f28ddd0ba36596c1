"""The map is drawn for one height. For a device at another, geometry says how each expected value changes."""

from fpstream.estimators.evidence import RSSI_NUMBER, Model, Spot
from fpstream.kinds import AOA, ELEVATION, RANGE, ideal
from fpstream.kinds.ideal import Ideal, Triple, View
from fpstream.model.compiling import jitable
from fpstream.model.maths import wrap
from fpstream.model.observations import Observation

AOA_NUMBER, ELEVATION_NUMBER, RANGE_NUMBER = AOA.number, ELEVATION.number, RANGE.number


@jitable
def no_lift() -> Ideal:
    return Ideal(0.0, 0.0, 0.0, 0.0)


@jitable
def _ideal(view: View, kind: int, offset: Triple) -> Ideal:
    if kind == RSSI_NUMBER:
        return ideal.level(offset)
    if kind == RANGE_NUMBER:
        return ideal.distance(offset)
    if kind == ELEVATION_NUMBER:
        return ideal.angle_from_plane(view.axes[2], offset, 1.0)
    if kind == AOA_NUMBER:
        return ideal.angle_from_plane(view.axes[1], offset, view.sign) if view.is_line else ideal.azimuth(view, offset)
    return no_lift()


@jitable
def lift_of(model: Model, spot: Spot, observation: Observation, rise_m: float, is_bare: bool) -> Ideal:
    """What to add to the map's value and its slopes; and the whole slope upwards. A bare layer holds no geometry."""
    view: View = model.views[observation.ap]
    if not view.is_known:
        return no_lift()
    x = model.x_m + (spot.i + 0.5) * model.cell_m + spot.dx_m - view.origin[0]
    y = model.y_m + (spot.j + 0.5) * model.cell_m + spot.dy_m - view.origin[1]
    z = model.planes_m[spot.floor_index] - view.origin[2]
    there = _ideal(view, observation.kind, (x, y, z + rise_m))
    if is_bare:
        return there
    mapped = _ideal(view, observation.kind, (x, y, z)) if rise_m else there
    change, period = there.value - mapped.value, model.kinds[observation.kind].period
    return Ideal(
        wrap(change, period) if period else change,
        there.slope_x - mapped.slope_x,
        there.slope_y - mapped.slope_y,
        there.slope_z,
    )
