"""From a name to environments that play in lanes."""
