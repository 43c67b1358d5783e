"""One-sided communication on memory that all the ranks of one machine map."""
