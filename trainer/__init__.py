"""Environments, networks, losses, replay, the learner loop and the teaching methods."""
