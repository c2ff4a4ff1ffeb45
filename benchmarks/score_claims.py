"""What the thesis's §5.3 and §5.4 say of progress scores, measured on stages from first to last of a curriculum.

python benchmarks/score_claims.py CURRICULUM
"""

import sys

import numpy as np

from tutelage import open_curriculum
from tutelage.pipeline.analysis.exhibits import stage_level

curriculum = open_curriculum(sys.argv[1])
scored = [index for index, stage in enumerate(curriculum.manifest.stages) if all(stage.scores)]
print("| level | mean Γ | median size of Γ | all steps | highest 1% | lowest 1% |\n" + "|---" * 6 + "|")
for stage in (scored[round(at)] for at in np.linspace(0, len(scored) - 1, 4)):
    scores, returns = [], []
    for teacher, window in enumerate(curriculum.manifest.stages[stage].windows):
        scores.append(curriculum.stage_scores(stage, teacher))
        loss = (curriculum.manifest.settings[name] for name in ("n_step", "gamma"))
        returns.append(curriculum.strip(window).returns(len(scores[-1]), *loss).value)
    scores = np.concatenate(scores)
    ranked, few = np.concatenate(returns)[scores.argsort()], len(scores) // 100
    # The shares of steps whose n-step return is positive and negative.
    shares = [f"{(part > 0).mean():.0%} / {(part < 0).mean():.0%}" for part in (ranked, ranked[-few:], ranked[:few])]
    cells = [f"{stage_level(curriculum, stage):.1f}", f"{scores.mean():.1e}", f"{np.median(np.abs(scores)):.1e}"]
    print("|", " | ".join(cells + shares), "|")
