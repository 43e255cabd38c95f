"""The experiments of García's paper, "A machine learning based control of complex systems"."""
