"""Who is in a communicator, and who its neighbours are."""
