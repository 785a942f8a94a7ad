"""The cases that ship with oat-na."""
