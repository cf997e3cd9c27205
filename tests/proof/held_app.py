"""The shop for `executor worker`. Its first call waits inside the tool until the file `gate` appears."""

import os
from functools import partial
from pathlib import Path

from tests.proof.stage import INSIDE, hold, trapped_app

app = trapped_app(os.environ["FAR_SIDE"], {}, INSIDE, partial(hold, Path("gate")))
