"""R's lmtp on treatments over time: python -m tests.peers.r_lmtp"""

from tests.longitudinal_data import wages, with_events
from tests.peers.stored import store_from_r


def wide(table, unit, time):
    table = table.pivot(index=unit, columns=time)
    return table.set_axis([f"{name}{period}" for name, period in table.columns], axis=1)


if __name__ == "__main__":
    events = with_events().astype({"other": float})
    store_from_r("r_lmtp", wages=wide(wages(), "nr", "year"), events=wide(events, "id", "t"))
