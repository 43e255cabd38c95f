"""What is known of a plant, from its equations or from recordings."""
