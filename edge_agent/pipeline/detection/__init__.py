"""Decides what a measured segment says of the bridge. docs/detector.md explains the rule; these are its steps.

0. What is left once the healthy bridge is taken away: `residuals`, from `baseline`, `conditions`, `tilt` and `works`.
1. Its means over the last segments: `windows`.
2. Its likeliest sudden step: `onsets`.
3. How far health lets each of those stray: `healthy`.
4. The table of what else may move them: `explanations`, each row weighed by `likelihood`.
5. The odds of the bridge's rows against the others: `rule`. `verdict` turns them into a level.

`detector` takes each segment through these. `worsening`, `naming`, `sensitivity` and `location` read the result.
"""
