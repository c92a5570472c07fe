"""R's mediation on JOBS II, and lmtp on NHEFS: python -m tests.peers.r_questions"""

from tests.data import load
from tests.peers.stored import store_from_r

if __name__ == "__main__":
    store_from_r("r_questions", nhefs=load("nhefs_complete"))
