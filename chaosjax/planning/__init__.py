"""`design`: a problem is a value, and a planner turns it into a controller."""
