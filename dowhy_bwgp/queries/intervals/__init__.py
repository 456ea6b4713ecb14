"""How sure is the answer of any gcm query?"""
