"""The papers' study: methods trained on the same logs, and scored in the same environments."""
