"""Reading recordings, and saving controllers."""
