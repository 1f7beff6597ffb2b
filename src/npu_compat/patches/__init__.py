"""One module a fix. The modules whose names start with an underscore are their common tools."""

from . import deepcopy, load, module, optimizer, pickle, pinned, restart, save, share

PATCHES = (
    deepcopy.PATCH,
    share.PATCH,
    pinned.PATCH,
    restart.PATCH,
    save.PATCH,
    load.PATCH,
    optimizer.PATCH,
    pickle.PATCH,
    module.PATCH,
)
