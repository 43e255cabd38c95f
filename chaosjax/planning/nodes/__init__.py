"""Planning for a network, one node at a time."""
