"""The CSV tables that people read and write."""
