"""Orbits and exponents, from a model."""
