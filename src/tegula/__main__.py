"""`python -m tegula`."""

from tegula.tools.cli import main

if __name__ == "__main__":
    main()
