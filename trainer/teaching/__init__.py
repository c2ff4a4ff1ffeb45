"""What a student gets from a curriculum. The loop calls these, and knows none of them by name."""
