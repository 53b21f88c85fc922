import sys
from pathlib import Path

# The sweep is also a script, so it is imported by its plain name.
sys.path.insert(0, str(Path(__file__).parent))
