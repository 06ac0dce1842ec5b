"""python scripts/push_to_hub.py runs/gemma-2b/final OWNER/NAME --dry-run"""

from redgauge.launch import run_command

if __name__ == "__main__":
    run_command("push")
