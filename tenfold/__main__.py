import sys

from tenfold.tools.main import main

sys.exit(main())
