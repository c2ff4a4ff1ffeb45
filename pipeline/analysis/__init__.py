"""Reading results: summaries, statistics, figures and the report."""
