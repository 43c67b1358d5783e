"""The native engine, and the shared memory that it runs on."""
