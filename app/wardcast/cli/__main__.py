"""Lets `python -m wardcast.cli` run the `wardcast` command."""

from wardcast.cli.main import main

if __name__ == "__main__":
    main()
