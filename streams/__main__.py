"""`python -m streams` is the `disa` command."""

from streams.cli.main import main

main()
