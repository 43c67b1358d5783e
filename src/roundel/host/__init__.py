"""What this machine is and allows. A launcher starts with these modules, so they import little."""
