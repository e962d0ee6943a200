"""For the ad server: the δ to apply, from memory or from Redis. It needs no Faust or torch."""

from disa_client.cache import ActionCache
from disa_client.errors import DisaError
from disa_client.follower import Client
from disa_client.lookup import Choice
from disa_client.pricing import click_prices
from disa_client.redis_client import RedisClient

__all__ = ["ActionCache", "Choice", "Client", "DisaError", "RedisClient", "click_prices"]
