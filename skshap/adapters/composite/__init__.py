"""Meta-estimators, as one `TreePaths` with several margins and a function from those margins to the prediction.

`meta_estimators` writes a model's prediction as an `Expression` over the raw outputs of its tree models. `program`
makes each weighted sum of trees in it one margin. `member_inputs` reads the members' matrices side by side.
"""
