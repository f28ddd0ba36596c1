"""Where devices have been: thinned fixes, and stays."""
