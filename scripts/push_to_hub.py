"""python scripts/push_to_hub.py runs/granite-2b-cpu/final OWNER/NAME --dry-run"""

from redgauge.cli import main

if __name__ == "__main__":
    main(["push"])
