"""Terms of the forward operator, whose predicted travel times add up."""
