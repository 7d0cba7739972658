"""Serial ports as a live source, with protocol and baud rate detection."""
