"""From readings that come one by one to scans. Sets of APs are bit masks."""
