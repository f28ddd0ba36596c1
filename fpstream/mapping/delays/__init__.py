"""The images of an AP that its subcarriers show: those of walls, floors and ceilings, and of two in a row."""
