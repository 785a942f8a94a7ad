"""Prior distributions, and their estimation from sound-speed fields."""
