"""A folder for `sys.path`, which the children of `multiprocessing` and its like inherit."""
