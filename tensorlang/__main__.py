import sys

from tensorlang.cli.command import main

if __name__ == "__main__":
    sys.exit(main())
