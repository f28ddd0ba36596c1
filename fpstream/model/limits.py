"""Fixed limits on input, each well above real use."""

ID_PATTERN = r"[A-Za-z0-9_:-]{1,64}"  # safe as an MQTT topic level and as a NATS subject token
MAX_ANGLE_DEG = 360.0  # admits both the ±180 and the 0..360 convention
MAX_COORDINATE_M = 1e8  # admits projected map coordinates
MAX_FLOOR = 200
MAX_HEIGHT_M = 100.0  # of a device above its floor
MAX_ELEMENTS = 256  # a 16 x 16 panel
MAX_ELEMENT_GAIN_DB = 60.0  # either way; a dead element is further off
MAX_APERTURE_WAVELENGTHS = 128.0  # 256 elements at half a wavelength; far more means millimetres were typed
MAX_SNAPSHOTS = 4096
MAX_TONE_PATHS = 6  # that are parted in one reading
MAX_SECTORS = 256  # of a sweep; 802.11ad has 64
MAX_BATCH_SECTORS = 100_000  # a fraction of a second
MAX_BATCH_DEVICES = 10_000
MAX_BATCH_WORK = 420_000_000  # multiplications of MUSIC: about half a second
MAX_APS = 10_000
MAX_MARK_S = 300.0
MAX_GRID_NODES = 2_000_000  # over all floors; a larger site gets larger cells
MAX_MAP_CELLS = 20_000_000  # over all APs, 16 to 90 bytes each; a larger map gets larger cells


def traffic_scans(aps: int) -> int:
    """That a site learns from. More only cost time."""
    return min(max(60 * aps, 3000), 20_000)
