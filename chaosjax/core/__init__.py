"""Tools that know nothing of chaos: input checks, precision, and fast loops over batches."""
