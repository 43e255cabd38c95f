"""What a controller aims at."""
