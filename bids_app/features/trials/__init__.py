"""`--features trials`: the betas of each trial and condition of a task run."""

# Here, so that the options can list them without importing NumPy. The first is the default.
ESTIMATORS = ("lss", "lsa", "ridge")
HRFS = ("spm", "glover")
