"""`disa monitor`, `dashboard` and `lift`: money by arm, and the spend guard."""
