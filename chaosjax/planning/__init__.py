"""`design`: least-time control, by dynamic programming on a partition of the state space."""
