"""Regressors: fitted by their own libraries, evaluated in JAX."""
