"""How far is one causal model from another?"""
