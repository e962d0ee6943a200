"""What a long-running process needs: signals, logging, a folder and children."""
