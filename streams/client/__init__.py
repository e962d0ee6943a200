"""For the ad server: the δ to apply, from memory or from Redis. It needs no Faust or torch."""

from streams.client.cache import ActionCache
from streams.client.follower import Client
from streams.client.lookup import Choice
from streams.client.redis_client import RedisClient

__all__ = ["ActionCache", "Choice", "Client", "RedisClient"]
