"""The pipeline without a broker: the Python API, tables, replay, scoring and planning."""
