"""Constants, errors and handles, which every other part uses."""
