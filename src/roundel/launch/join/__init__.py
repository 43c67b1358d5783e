"""Join ranks into a job, whoever started them."""
