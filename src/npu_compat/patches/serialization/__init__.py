"""`pinned`, `save`, `pickle` and `load`.

The first three share one wrapper of each function on the way to a file, which asks what is on:

    torch.save -> _zip -> _staging (pinned) -> the file
    pickle     -> _legacy                   -> bytes
    each tensor -> _reduce;  each storage -> _host
"""
