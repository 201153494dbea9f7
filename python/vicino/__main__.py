import sys

from vicino._cli import main

sys.exit(main())
