"""The survey and map store, and the files that people read and write."""
