"""When each reading was measured, and how each AP keeps time."""
