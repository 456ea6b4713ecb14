"""What does a treatment do to a population?"""
