"""Sizes past which a request is refused before any work is done. All are far above real use."""

MAX_BODY_BYTES = 256 * 2**20
MAX_JSON_CONTAINERS = 2**21  # objects and lists in a body; each takes up to 1 kB once parsed
MAX_GRID_FILE_BYTES = 64 * 2**20
MAX_SCENARIOS = 100_000
MAX_EVENTS = 1000  # per scenario
MAX_OWN_DEVICES = 2**20  # scenarios times sources, if any has parameters: about 1 kB each
MAX_HORIZON_S = 3600.0
# Numbers in a reply: 2 GB as npz, and about 1.3 GB as JSON.
MAX_NPZ_VALUES = 2**28
MAX_JSON_VALUES = 2**26
MAX_WAITING = 64  # requests per inference worker
# Memory that requests may hold together. A large one that is alone may go over.
MAX_BYTES_IN_FLIGHT = 2**30
SMALL_CLAIM_BYTES = 2**22  # up to which a request draws on a further quarter of that, not on it
# A client may keep a request waiting this long, and then only as long as it keeps up this rate.
CLIENT_PATIENCE_S = 30.0
SLOWEST_CLIENT_BYTES_PER_S = 2**16
MAX_WARM_UP_WAIT_S = 120.0
MAX_STUDY_SCENARIOS = 1_000_000  # about 1.4 GB of results
MAX_LISTED_SCENARIOS = 10_000  # in a study's own list, which stays in the job's record
MAX_STUDY_HORIZON_S = 120.0
