"""States, orbits and models, from a measured signal alone."""
