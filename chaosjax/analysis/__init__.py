"""Finding orbits and exponents."""
