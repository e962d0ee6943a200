"""The revenue that the method causes, against the truth of simulated shops and one real test."""
