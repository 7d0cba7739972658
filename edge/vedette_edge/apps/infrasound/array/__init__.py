"""Detection and bearing estimation on an array of three or more elements."""
