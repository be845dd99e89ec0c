"""`python -m dynflow` is the `dynflow` command."""

from dynflow.cli.main import main

if __name__ == "__main__":
    raise SystemExit(main())
