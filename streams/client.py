"""The package `disa_client`, under the service's name."""

from disa_client import ActionCache, Choice, Client, DisaError, RedisClient, click_prices

__all__ = ["ActionCache", "Choice", "Client", "DisaError", "RedisClient", "click_prices"]
