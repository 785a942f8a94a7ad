"""One module for each public function: read, compute, write."""
