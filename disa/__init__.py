"""The DISA method: arrays in, arrays out."""
