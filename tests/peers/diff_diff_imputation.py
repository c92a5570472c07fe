"""diff-diff's imputation estimator: python -m tests.peers.diff_diff_imputation"""

from importlib.metadata import version

from diff_diff import ImputationDiD

from tests.peers.r_did import castle
from tests.peers.stored import store

if __name__ == "__main__":
    data = castle()[["l_homicide", "sid", "year", "first"]].astype({"l_homicide": float})
    found = ImputationDiD().fit(data, "l_homicide", "sid", "year", "first")
    values = [found.overall_att, found.overall_se]
    store("diff_diff_imputation", {"version": version("diff-diff"), "castle": values})
