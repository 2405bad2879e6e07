import sys

from xlapatch.cli.main import main

sys.exit(main())
