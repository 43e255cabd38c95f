"""Target sets: states from which the free system runs to the goal."""
