"""Improving a controller by gradient descent."""
