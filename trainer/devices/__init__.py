"""What makes the arithmetic fast on a CPU or a GPU. The rest of the trainer reads as if this were not there."""
