"""The recipes that ship with oat-na."""
