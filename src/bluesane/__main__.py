import sys

from bluesane.cli.main import main

sys.exit(main())
