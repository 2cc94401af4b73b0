"""The works that the group level's methods cite."""

from bids_app.references import Reference

BELL = Reference(
    "Bell RM, McCaffrey DF",
    2002,
    "Bias reduction in standard errors for linear regression with multi-stage samples",
    "Survey Methodology",
    volume="28",
    pages="169-181",
)
HARRELL = Reference(
    "Harrell FE",
    2015,
    "Regression Modeling Strategies",
    "Springer, 2nd edition",
    doi="10.1007/978-3-319-19425-7",
    kind="misc",
)
JOHNSON = Reference(
    "Johnson WE, Li C, Rabinovic A",
    2007,
    "Adjusting batch effects in microarray expression data using empirical Bayes methods",
    "Biostatistics",
    volume="8",
    pages="118-127",
    doi="10.1093/biostatistics/kxj037",
)
BENJAMINI = Reference(
    "Benjamini Y, Hochberg Y",
    1995,
    "Controlling the false discovery rate: a practical and powerful approach to multiple testing",
    "Journal of the Royal Statistical Society B",
    volume="57",
    pages="289-300",
    doi="10.1111/j.2517-6161.1995.tb02031.x",
)
BLONDEL = Reference(
    "Blondel VD, Guillaume JL, Lambiotte R, Lefebvre E",
    2008,
    "Fast unfolding of communities in large networks",
    "Journal of Statistical Mechanics: Theory and Experiment",
    volume="2008",
    pages="P10008",
    doi="10.1088/1742-5468/2008/10/P10008",
)
FREEDMAN = Reference(
    "Freedman D, Lane D",
    1983,
    "A nonstochastic interpretation of reported significance levels",
    "Journal of Business & Economic Statistics",
    volume="1",
    pages="292-298",
    doi="10.1080/07350015.1983.10509354",
)
ZALESKY = Reference(
    "Zalesky A, Fornito A, Bullmore ET",
    2010,
    "Network-based statistic: identifying differences in brain networks",
    "NeuroImage",
    volume="53",
    pages="1197-1207",
    doi="10.1016/j.neuroimage.2010.06.041",
)
