"""How a table names its columns."""

from dataclasses import dataclass, replace

from fpstream.model.site import Origin


@dataclass(frozen=True)
class Layout:
    """How a table in another layout names its columns."""

    x_column: str = "x"
    """The column with x in metres."""
    y_column: str = "y"
    """The column with y in metres."""
    floor_column: str = "floor"
    """The column with the floor."""
    t_column: str = "t"
    """The column with the time in seconds."""
    device_column: str = "device"
    """The column that names the device."""
    rssi_columns: str | None = None
    """A pattern, such as 'WAP*', for RSSI columns that are named after their AP."""
    not_heard: tuple[float, ...] = ()
    """A value that stands for "not heard", such as 100. Repeat it for several."""
    ap_column: str | None = None
    """The column that names the AP, in a table with a row for each reading."""
    origin: tuple[float, float] | None = None
    """The latitude and longitude of (0, 0), for a table whose positions are degrees."""
    rotation_deg: float = 0.0
    """Of +x from east, counter-clockwise, for such a table."""

    def about(self, origin: Origin | None) -> "Layout":
        """With a config's origin."""
        if not origin:
            return self
        return replace(self, origin=(origin.latitude, origin.longitude), rotation_deg=origin.rotation_deg)
