"""An estimator of one's own: fpstream evaluate test.csv --survey survey.csv --estimator own_estimator.py:nearest"""

import numpy as np

SILENT_DBM = -105.0


def nearest(locator):
    def levels(readings):
        return [readings.get(ap, {}).get("rssi", SILENT_DBM) for ap in locator.aps]

    samples = locator.samples()
    known = np.array([levels(sample["readings"]) for sample in samples])

    def estimate(readings):
        best = samples[np.linalg.norm(known - levels(readings), axis=1).argmin()]
        return best["x"], best["y"], best["floor"]

    return estimate
