"""What the rows of a tuning run say."""
