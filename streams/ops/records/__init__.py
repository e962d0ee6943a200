"""`disa tail` and `disa resend`: single records."""
