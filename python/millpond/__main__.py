"""python -m millpond"""

import sys

from millpond._run import main

main(sys.argv[1:])
