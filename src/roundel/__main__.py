"""`python -m roundel` is the `roundel` command."""

from .cli import main

raise SystemExit(main())
