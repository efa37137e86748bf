"""tegula under Triton's name. `tegula.compat.modules` says what each of its modules holds."""

import importlib.util
import os
import sys

if importlib.util.find_spec("tegula") is None:  # A child that changed folder, of a parent that ran from a checkout.
    sys.path.append(os.path.abspath(os.path.join(__file__, *[os.pardir] * 5)))

from tegula.compat.modules import install

install(sys.modules[__name__])
