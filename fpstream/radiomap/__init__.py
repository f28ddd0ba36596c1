"""The radio map, and its completion from a survey."""
