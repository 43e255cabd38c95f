"""Many experiments in one call."""
