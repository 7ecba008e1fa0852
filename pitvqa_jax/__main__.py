import sys

from pitvqa_jax.commands import main

if __name__ == "__main__":
    sys.exit(main())
