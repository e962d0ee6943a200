"""From the input topics to the events topic: routing by user, and the watermark."""
