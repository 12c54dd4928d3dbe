"""``python -m learnpool``."""

from learnpool.cli import main

if __name__ == "__main__":
    main()
