"""Builds the wheel from the source archive, compares it with the tree, and runs the demo from it."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

out = Path(sys.argv[1])
subprocess.run([sys.executable, "-m", "build", "--outdir", out], check=True, stdout=subprocess.DEVNULL)
wheel = zipfile.ZipFile(next(out.glob("*.whl")))
packed = {name for name in wheel.namelist() if ".dist-info/" not in name}
tracked = subprocess.run(["git", "ls-files", "dosepred", "cli"], check=True, capture_output=True, text=True).stdout
tree = {f"dosepred/{name}" if name.startswith("cli/") else name for name in tracked.split()} - {"dosepred/cli"}
if packed != tree:
    sys.exit(f"The wheel lacks {sorted(tree - packed)} and adds {sorted(packed - tree)}.")

wheel.extractall(out / "site")
script = "from dosepred.cli import main; assert 'site/dosepred' in main.__file__; main.main()"
environment = os.environ | {"PYTHONPATH": str(out / "site")}
subprocess.run([sys.executable, "-c", script, "demo"], check=True, cwd=out, env=environment)
