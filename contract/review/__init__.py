"""`tf-contract review`: comparing the working tree (the head) with a git revision (the base)."""
