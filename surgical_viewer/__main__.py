import sys

from surgical_viewer.command import main

if __name__ == "__main__":
    sys.exit(main())
