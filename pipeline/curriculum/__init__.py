"""From histories to a curriculum: its plan, windows, progress scores, labels and digests."""
