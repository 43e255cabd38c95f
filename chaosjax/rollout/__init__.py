"""Running systems, free or under a controller, and measuring the result."""
