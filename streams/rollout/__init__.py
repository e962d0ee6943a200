"""Putting it in front of real spend: the mode, the models, topics, ACLs and schemas."""
