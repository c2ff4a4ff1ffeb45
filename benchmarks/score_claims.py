"""What the thesis's §5.3 and §5.4 say of progress scores, measured on stages from first to last of a curriculum.

python benchmarks/score_claims.py CURRICULUM
"""

import sys

import numpy as np

from tutelage import open_curriculum

curriculum = open_curriculum(sys.argv[1])
scored = [index for index in range(len(curriculum.manifest.stages)) if all(curriculum.stage(index).scores)]
print("| level | mean Γ | median size of Γ | all steps | highest 1% | lowest 1% |\n" + "|---" * 6 + "|")
for stage in (scored[round(at)] for at in np.linspace(0, len(scored) - 1, 4)):
    scores = []
    returns = []
    for teacher, window in enumerate(curriculum.stage(stage).windows):
        scores.append(curriculum.stage_scores(stage, teacher))
        returns.append(curriculum.strip(window).returns(len(scores[-1]), curriculum.manifest.returns).value)
    scores = np.concatenate(scores)
    ranked = np.concatenate(returns)[scores.argsort()]
    few = len(scores) // 100
    # The shares of steps whose n-step return is positive and negative.
    shares = [f"{(part > 0).mean():.0%} / {(part < 0).mean():.0%}" for part in (ranked, ranked[-few:], ranked[:few])]
    matched = zip(curriculum.manifest.teachers, curriculum.stage(stage).matches, strict=True)
    level = np.mean([teacher.snapshot_levels[match] or 0 for teacher, match in matched])
    cells = [f"{level:.1f}", f"{scores.mean():.1e}", f"{np.median(np.abs(scores)):.1e}"]
    print("|", " | ".join(cells + shares), "|")
