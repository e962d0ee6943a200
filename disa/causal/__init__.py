"""What ads cause: a ledger of a randomised experiment, and the verdict that it supports."""
