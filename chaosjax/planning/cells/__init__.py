"""Dynamic programming on cells of the state space."""
