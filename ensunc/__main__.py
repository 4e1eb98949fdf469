import sys

from ensunc.cli import main

if __name__ == "__main__":
    sys.exit(main())
