"""Compiles every variant of the hot loops on two cores, so that no test has to wait for one."""

from concurrent.futures import ProcessPoolExecutor

from fpsim import hall
from fpstream.model.site import Array
from fpstream.service.warmup import warm_up
from rig import Rig


def build(sends):
    Rig.surveyed(hall().with_aps(sends=sends), 12)


if __name__ == "__main__":
    warm_up({Array("ula", 2)})
    with ProcessPoolExecutor(2) as pool:
        list(pool.map(build, [("iq",), ("beams",)]))
