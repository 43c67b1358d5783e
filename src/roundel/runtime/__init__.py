"""The job, buffers, calls, waiting and faults: what all three front ends stand on."""
