"""Python runs this at its start, under `vramkeep observe`. Any release of Python can parse it."""

import os
import sys

if sys.hexversion >= 0x03090000:
    import _vramkeep_hook

    _vramkeep_hook.when_torch_is_imported(_vramkeep_hook.observe_as_the_command_asks)

# Then it steps aside for the file of this name that Python would otherwise have run.
here = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != here]
ours = sys.modules.pop("sitecustomize")
try:
    __import__("sitecustomize")
except ImportError as error:
    if getattr(error, "name", "sitecustomize") != "sitecustomize":
        raise
    sys.modules["sitecustomize"] = ours
