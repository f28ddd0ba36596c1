"""Taking in the survey, and keeping the live map current with it."""
