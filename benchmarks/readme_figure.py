"""The README's picture: python benchmarks/readme_figure.py ROOT/pong"""

import sys
from pathlib import Path

import numpy as np

from tutelage import open_history
from tutelage.pipeline.analysis.figures import student_curves

groups = {}
for name, pattern in (("teachers", "teachers/*"), ("no teacher", "students/none-*"), ("tutor", "students/tutor-*")):
    tables = [open_history(path).table("metrics").drop_null() for path in Path(sys.argv[1]).glob(pattern)]
    groups[name] = [(np.array(table["step"]), np.array(table["level"])) for table in tables]
student_curves(groups, "level on Pong").savefig(Path(__file__).parent.parent / "docs/pong.png", dpi=120)
