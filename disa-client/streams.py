"""Stands for the package `streams` where only disa-client is installed.

disa-streams installs a folder of this name, and Python prefers a folder. So the two distributions
share no file, and either can be removed or upgraded without breaking the other.
"""

from disa_client import __path__  # noqa: F401
