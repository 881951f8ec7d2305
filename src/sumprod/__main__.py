"""`python -m sumprod` is the command line."""

from sumprod.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
