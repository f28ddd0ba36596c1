"""`fpstream locate` on a wide table, map included, beside pandas and scikit-learn's Manhattan KNN. Measured data.

python -m benchmarks.tampere SURVEY.csv TEST.csv
"""

import subprocess
import sys
import time

NOT_HEARD_DBM, NEIGHBOURS = -105, 3


def peer(survey: str, test: str) -> None:
    import pandas as pd  # noqa: PLC0415 - the import is part of what is timed
    from sklearn.neighbors import KNeighborsRegressor  # noqa: PLC0415

    known, asked = pd.read_csv(survey), pd.read_csv(test)
    aps = [column for column in known if column.startswith("rssi:")]
    model = KNeighborsRegressor(NEIGHBOURS, weights="distance", metric="manhattan")
    model.fit(known[aps].fillna(NOT_HEARD_DBM), known[["x", "y"]])
    pd.DataFrame(model.predict(asked[aps].fillna(NOT_HEARD_DBM))).to_csv(sys.stdout)


def seconds(*arguments: str) -> float:
    started = time.monotonic()
    subprocess.run([sys.executable, "-m", *arguments], check=True, capture_output=True)
    return time.monotonic() - started


if __name__ == "__main__":
    survey, test, *role = sys.argv[1:]
    if role:
        peer(survey, test)
    else:
        ours = seconds("fpstream", "locate", test, "--survey", survey)
        theirs = seconds("benchmarks.tampere", survey, test, "peer")
        print(f"fpstream {ours:.1f} s, the peer {theirs:.1f} s: {ours / theirs:.1f} times as long")
