"""`python -m certkit_cli`, for where the `certkit` script is not on the path."""

import sys

from certkit_cli.main import main

if __name__ == "__main__":
    sys.exit(main())
