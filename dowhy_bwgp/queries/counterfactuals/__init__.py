"""What would have happened to these rows?"""
