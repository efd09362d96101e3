import sys

from nnferry.cli import main

sys.exit(main())
