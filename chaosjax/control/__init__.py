"""Controllers, and the verbs that make them."""
