"""Least-time policies, by dynamic programming on a partition of the state space."""
