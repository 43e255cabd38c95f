"""The hold, the paper's rule and its regression, and the classical controllers."""
