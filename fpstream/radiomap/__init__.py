"""The radio map itself: its grid, its cells, its header and its file."""
