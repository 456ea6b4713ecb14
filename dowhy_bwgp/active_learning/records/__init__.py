"""What a campaign has taken in."""
