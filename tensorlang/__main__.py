import sys

from tensorlang.command import main

sys.exit(main())
