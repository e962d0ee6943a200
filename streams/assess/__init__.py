"""`disa assess`: is DISA worth trying here? It goes by a log of ordinary traffic."""
