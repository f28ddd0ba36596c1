"""The map's echoes: each array's mirror images, and the share of the power that each has in each cell.

The images that subcarriers show are held alike, with the chance of seeing each in place of its share.
"""

from collections.abc import Mapping, Sequence
from typing import Annotated, NamedTuple, Self

import numpy as np
from msgspec.structs import astuple

from fpstream.model.antenna import element_positions
from fpstream.model.errors import MapError
from fpstream.model.numeric import Real, Record, Records
from fpstream.model.site import Array

MAX_IMAGES = 13  # of one array, the direct path's included
MAX_DELAY_IMAGES = 32


class Antenna(Record, gc=False):
    """One AP's array. All zero where the map has no echoes for it."""

    floor_index: int
    first_element: int
    elements: int
    first_image: int
    images: int  # the direct path's comes first
    first_share: int  # its cells are those of its Reach, each with a share for each image and then the diffuse one


class Image(Record, gc=False):
    """The AP as one path shows it. A device at p lies along (p − origin) @ axes. Heights are from the devices'."""

    origin: Annotated[Real, (np.float64, 3)]
    axes: Annotated[Real, (np.float64, (3, 3))]


class EchoesOfAp(NamedTuple):
    floor_index: int
    elements: Real
    images: Records
    shares: Real  # (cells..., images + 1)


class Echoes(NamedTuple):
    antennas: Records  # (APs,) of Antenna
    elements: Real  # (..., 3) float32, in wavelengths
    images: Records  # of Image
    shares: Real  # float32

    @classmethod
    def none(cls, aps: int) -> Self:
        return cls(Antenna.zeros(aps), np.empty((0, 3), np.float32), Image.zeros(0), np.empty(0, np.float32))

    @classmethod
    def of(cls, aps: int, parts: Mapping[int, EchoesOfAp]) -> Self:
        none = cls.none(aps)
        elements, images, shares = [none.elements], [none.images], [none.shares]
        for ap, part in parts.items():
            antenna = Antenna(
                floor_index=part.floor_index,
                first_element=sum(map(len, elements)),
                elements=len(part.elements),
                first_image=sum(map(len, images)),
                images=len(part.images),
                first_share=sum(map(len, shares)),
            )
            none.antennas[ap] = astuple(antenna)
            elements.append(part.elements.astype(np.float32))
            images.append(part.images)
            shares.append(part.shares.astype(np.float32).ravel())
        return cls(
            none.antennas,
            np.concatenate(elements),
            np.concatenate(images).view(none.images.dtype),
            np.concatenate(shares),
        )

    def for_arrays(self, arrays: Sequence[Array | None]) -> "Echoes":
        """Without those of the APs whose array is now another."""
        antennas = self.antennas.copy()
        for ap in np.flatnonzero(antennas["images"]).tolist():
            learned = self.elements[antennas["first_element"][ap] :][: antennas["elements"][ap]]
            if not (array := arrays[ap]) or not np.array_equal(learned, element_positions(array).astype(np.float32)):
                antennas["images"][ap] = 0
        return self._replace(antennas=antennas)

    def validate(self, reaches: Records, most_images: int) -> None:
        """Compiled code trusts these indices."""
        antennas, (floors, aps) = self.antennas, reaches.shape
        if antennas.shape != (aps,) or self.elements.shape[1:] != (3,) or not self.images.ndim == self.shares.ndim == 1:
            raise MapError("the map's echoes do not match its header")
        own = reaches[antennas["floor_index"].clip(0, floors - 1), np.arange(aps)]
        shares = own["ni"].astype(np.int64) * own["nj"] * (antennas["images"] + 1) * (antennas["images"] > 0)
        if (
            any((antennas[name] < 0).any() for name in Antenna.__struct_fields__)
            or (antennas["floor_index"] >= floors).any()
            or (antennas["images"] > most_images).any()
            or (antennas["first_element"] + antennas["elements"] > len(self.elements)).any()
            or (antennas["first_image"] + antennas["images"] > len(self.images)).any()
            or (antennas["first_share"] + shares > len(self.shares)).any()
        ):
            raise MapError("the map's echoes lie outside its arrays")
        numbers = self.elements, self.images["origin"], self.images["axes"], self.shares
        if not all(np.isfinite(values).all() for values in numbers) or (self.shares <= 0).any():
            raise MapError("the map's echoes hold values that are not finite, or shares that are not positive")
