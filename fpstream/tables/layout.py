"""How a table names its columns."""

from dataclasses import dataclass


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
    not_heard: float | None = None
    """The RSSI that stands for "not heard", such as 100."""
