"""For the ad server: the δ to apply, as a local look-up. It imports neither Faust nor torch."""

from streams.client.cache import ActionCache, Choice
from streams.client.follower import Client

__all__ = ["ActionCache", "Choice", "Client"]
