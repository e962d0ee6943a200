"""The package `disa_client`, under the service's name."""

from disa_client import ActionCache, Choice, Client, DisaError, RedisClient

__all__ = ["ActionCache", "Choice", "Client", "DisaError", "RedisClient"]
